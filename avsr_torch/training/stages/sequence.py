"""The stage that sequence-trains a copy of a stream's Gaussian mixtures."""

import logging
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from avsr_torch.errors import InputError
from avsr_torch.fusion import SingleStream
from avsr_torch.recognition.fusion import Fusion
from avsr_torch.training.data.batches import BatchSize, Shuffled, batch_size_on
from avsr_torch.training.data.examples import Batch, Example
from avsr_torch.training.data.selection import allowed
from avsr_torch.training.gradient import Schedule, descend
from avsr_torch.training.modules.base import recognise
from avsr_torch.training.sequence import SentenceLoss, UnitLoss, sentence_loss
from avsr_torch.training.stages.context import Context

log = logging.getLogger(__name__)


@dataclass
class SequenceStage:
    """Moves a copy of the Gaussians of `emissions` from maximum likelihood towards telling the sentences apart.

    The stream alone and adaptive fusion read the copy. The papers' rules do better on true likelihoods, and keep them.
    A speaker-adaptive stream is left as it is. See `conf/stages/sequence.yaml`.
    """

    schedule: Schedule
    scale: float
    batch_size: BatchSize
    emissions: Sequence[str]
    fewest_clips: int
    stride: int = 1

    def __post_init__(self) -> None:
        batch_size_on("cpu", self.batch_size)  # a mistake shows now, and not after the mixtures' training
        if type(self.stride) is not int or self.stride < 1:
            raise InputError(f"stages.sequence.stride must be a whole number from 1 up, got {self.stride!r}")

    def fusions(self, streams: Sequence[str]) -> Sequence[str]:
        return ()

    def __call__(self, context: Context) -> Context:
        adaptive = context.model.scorer.adapted
        streams = [name for name in context.model.streams if name in self.emissions and name not in adaptive]
        if streams and len(context.train) < self.fewest_clips:
            log.info("No sequence training of %s, which needs %d training clips", ", ".join(streams), self.fewest_clips)
            return context
        trained = {stream: self._train(context, stream) for stream in streams}
        return replace(context, best_emissions={**context.best_emissions, **trained})

    def _train(self, context: Context, stream: str) -> str:
        model, corpus, runner, name = context.model, context.corpus, context.runner, f"mmi_{stream}"
        fusion = Fusion(SingleStream(name))
        model.add_emissions(name, deepcopy(model.scorer.emissions[stream]), stream)
        model.add_fusion(stream, fusion)
        examples = [each for each in allowed(context.train, model.constraint) if stream in each.usable]
        size, load = batch_size_on(runner.accelerator, self.batch_size), partial(corpus.load, features=[stream])
        sentences = fixed_sentence_loss(context, context.train, self.scale)

        def loss(batch: Batch) -> Tensor:
            features, valid = model.scorer.inputs(batch.observations, name)
            sampled = torch.arange(self.stride // 2, features.shape[1] + self.stride // 2, self.stride)
            sampled = sampled.clamp(max=features.shape[1] - 1)
            scores = model.scorer.emissions[name](features[:, sampled]) * valid[:, sampled, None]
            scores = scores.repeat_interleave(self.stride, 1)[:, : features.shape[1]]
            return sentences(scores, batch.transcripts, batch.observations.lengths).mean()

        descend(
            runner,
            f"{stream}: sequence training",
            model,
            model.scorer.emissions[name].parameters(),
            Shuffled(examples, [each.length for each in examples], size, load),
            loss,
            self.schedule,
            context.seed,
            dev=corpus.batches(context.dev, [stream]),
            recognise=partial(recognise, model, fusion),
        )
        return name


def fixed_sentence_loss(
    context: Context, examples: Sequence[Example], scale: float, temper: float = 1.0
) -> SentenceLoss | UnitLoss:
    """The loss for `examples` on the accelerator, with the model's transitions as they are now, times `temper`."""
    words = deepcopy(context.model.words).to(context.runner.accelerator)
    graphs = words.graphs(temper * words.log_transitions.detach())
    return sentence_loss(graphs, context.model.grammar, [each.words for each in examples], scale)
