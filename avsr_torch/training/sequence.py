"""Sequence training: each clip's transcript against all that the grammar allows."""

import logging
import math
from collections import defaultdict
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from avsr_torch.fusion import SingleStream
from avsr_torch.hmm import LatticeFreeMMI
from avsr_torch.language import Grammar, Lexicon
from avsr_torch.recognition.decoding import Fusion
from avsr_torch.training.data.corpus import Batch
from avsr_torch.training.gradient import Schedule, Shuffled, descend
from avsr_torch.training.modules.em import transcript_grammar
from avsr_torch.training.stages.context import Context

log = logging.getLogger(__name__)


class SentenceLoss:
    """Lattice-free MMI under `grammar`, differentiable in the scores and in the weights of `lexicon`."""

    def __init__(self, lexicon: Lexicon, grammar: Grammar, scale: float) -> None:
        self._lexicon, self._grammar, self._mmi = lexicon, grammar, LatticeFreeMMI(scale)
        self._denominator = lexicon.expand(grammar).graph
        self._arcs = defaultdict(list)
        for arc in grammar.arcs:
            self._arcs[arc.source, arc.word].append(arc)

    def __call__(self, scores: Tensor, transcripts: Sequence[Sequence[str]], lengths: Tensor) -> Tensor:
        """-log p(transcript | frames) [B] for scores [B, T, P]; 0 where the transcript does not fit."""
        said = self._lexicon.expand_each([self._weighted(words) for words in transcripts])
        return self._mmi(scores, said.graph, self._denominator, lengths, said.columns)

    def _weighted(self, words: Sequence[str]) -> Grammar:
        """The grammar of `words` alone, which gives them the probability that the whole grammar does."""
        reached = {0: 0.0}
        for word in words:
            before, reached = reached, defaultdict(lambda: -math.inf)
            for node, log_weight in before.items():
                for arc in self._arcs[node, word]:
                    reached[arc.target] = np.logaddexp(reached[arc.target], log_weight + arc.log_weight)
        total = np.logaddexp.reduce([value + self._grammar.log_final[node] for node, value in reached.items()])
        return replace(transcript_grammar(words), log_final=(*[-math.inf] * len(words), float(total)))


def mmi_name(stream: str) -> str:
    """The name of a stream's sequence-trained emission model."""
    return f"mmi_{stream}"


@dataclass
class SequenceStage:
    """Moves a copy of the Gaussians of `emissions` from maximum likelihood towards telling the sentences apart.

    The stream alone and adaptive fusion read the copy. The papers' rules do better on true likelihoods, and keep them.
    See `conf/stages/sequence.yaml`.
    """

    schedule: Schedule
    scale: float
    batch_size: int
    emissions: Sequence[str]
    fewest_clips: int

    def __call__(self, context: Context) -> None:
        model = context.model
        for stream in model.streams:
            if stream in self.emissions and len(context.train) < self.fewest_clips:
                log.info("No sequence training of %s, which needs %d training clips", stream, self.fewest_clips)
            elif stream in self.emissions:
                name = mmi_name(stream)
                model.scorer.emissions[name] = deepcopy(model.scorer.emissions[stream])
                model.scorer.derived[name] = (stream,)
                model.fusions[stream] = Fusion(SingleStream(name))  # type: ignore[index]
                self._train(context, stream)

    def _train(self, context: Context, stream: str) -> None:
        model, name, parts = context.model, mmi_name(stream), [stream]
        examples = [
            each for each in context.train if each.usable.issuperset(parts) and model.grammar.accepts(each.words)
        ]
        load = context.corpus.batches((), parts).load
        batches = Shuffled(examples, [each.length for each in examples], self.batch_size, load)
        sentences = fixed_sentence_loss(context, self.scale)

        def loss(batch: Batch) -> Tensor:
            scores, valid, lengths = model.scorer(batch.observations, [name])
            evidence = torch.where(valid[name][..., None], scores[name], 0.0)
            return sentences(evidence, [each.words for each in batch.examples], lengths).mean()

        parameters = model.scorer.emissions[name].parameters()
        title = f"{stream}: sequence training"
        descend(context.runner, title, model, parameters, batches, loss, self.schedule, context.seed)


def fixed_sentence_loss(context: Context, scale: float) -> SentenceLoss:
    """The loss on the accelerator, with the model's transitions as they are now."""
    words = context.model.words
    lexicon = words.lexicon(words.log_transitions.detach().to(context.runner.accelerator))
    return SentenceLoss(lexicon, context.model.grammar, scale)
