"""Places a clip's frames on the states of its transcript."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from avsr_torch.fusion import WeightedProduct
from avsr_torch.hmm import log_likelihood, viterbi
from avsr_torch.language import Grammar, Lexicon, Network, WordArc
from avsr_torch.language.subwords.graphs import SubwordGraphs
from avsr_torch.recognition import Recognizer
from avsr_torch.recognition.scoring import Scores
from avsr_torch.training.data.corpus import Corpus
from avsr_torch.training.data.examples import Batch, Example
from avsr_torch.training.running.runner import Runner


class Posteriors(NamedTuple):
    """How a batch's frames fall on the K states of each transcript."""

    occupancy: Tensor  # [B, T, K]; zero for a clip that none of the guiding streams can align
    columns: Tensor  # [B, K]
    transitions: Tensor  # [P, 3] expected counts
    log_likelihood: Tensor  # [B]

    def likeliest(self) -> Tensor:
        """`[B, T]`: the column of each frame's likeliest state, or -1 where it has none."""
        share, state = self.occupancy.max(2)
        return self.columns.gather(1, state).masked_fill(share == 0, -1)

    def visits(self, num_columns: int) -> Tensor:
        """`[P]`: the expected number of frames of each column."""
        frames = self.occupancy.sum(1, dtype=torch.float64)
        return frames.new_zeros(num_columns).index_add_(0, self.columns.flatten(), frames.flatten())


class Aligner:
    """The E-step, under the product of the `guide` streams' likelihoods, each raised to its weight."""

    def __init__(self, model: Recognizer, guide: Mapping[str, float], best_path: bool = False) -> None:
        self.model, self.rule, self.best_path = model, WeightedProduct(guide), best_path
        self._lexicon: tuple[Tensor, Lexicon | SubwordGraphs] | None = None

    def forget(self) -> None:
        """Call this when the transitions have changed."""
        self._lexicon = None

    def __call__(self, batch: Batch) -> Posteriors:
        fused, scores, network, log_transitions = self._scored(batch)
        total, occupancy, transitions = expected_counts(fused, scores, network, [log_transitions], self.best_path)
        return Posteriors(occupancy, network.columns, transitions, total)

    @torch.no_grad()
    def best_paths(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """`[B, T]`: each frame's column, or -1 as in `likeliest`; and whether a word or a silence begins there."""
        fused, scores, network, _ = self._scored(batch, differentiable=False)
        best = viterbi(fused, network.graph, scores.lengths)
        states = best.states.long().clamp(min=0)
        columns = network.columns.gather(1, network.graph.columns.expand(len(states), -1).long().gather(1, states))
        aligned = torch.stack(list(scores.valid.values())).any(0).any(1) & best.score.isfinite()
        return columns.masked_fill((best.states < 0) | ~aligned[:, None], -1), best.labels >= 0

    def _scored(self, batch: Batch, differentiable: bool = True) -> tuple[Tensor, Scores, Network, Tensor]:
        model = self.model
        with torch.enable_grad():
            if self._lexicon is None or self._lexicon[0].device != model.device:
                log_transitions = model.words.log_transitions.detach().requires_grad_()
                self._lexicon = log_transitions, model.words.lexicon(log_transitions)
            log_transitions, lexicon = self._lexicon
        with torch.set_grad_enabled(differentiable):
            network = lexicon.expand_each([transcript_grammar(example.words) for example in batch.examples])
        with torch.no_grad():
            scores = model.scorer(batch.observations, self.rule.streams, network.columns)
            return self.rule(scores.scores, scores.valid), scores, network, log_transitions

    def align(self, examples: Sequence[Example], corpus: Corpus, runner: Runner) -> list[Example]:
        """The examples with their `alignment`."""

        def compute(batch: Batch) -> list[Tensor]:
            rows = self(batch).likeliest().to("cpu", torch.int32)
            return [row[: example.length].clone() for row, example in zip(rows, batch.examples, strict=True)]

        batches = corpus.batches(examples, self.model.scorer.parts(self.rule.streams))
        found = runner.map("aligning", self.model, batches, compute)
        return [replace(example, alignment=states) for example, states in zip(examples, found, strict=True)]


def expected_counts(
    fused: Tensor, scores: Scores, network: Network, log_weights: Sequence[Tensor], best_path: bool
) -> tuple[Tensor, ...]:
    """The log-likelihoods, the occupancy, then the counts for each of `log_weights`, which `network` was built from.

    A clip that has no path, or no valid frame, counts for nothing.
    """
    with torch.enable_grad():
        arguments = fused.requires_grad_(), network.graph, scores.lengths
        total = viterbi(*arguments).score if best_path else log_likelihood(*arguments)
        aligned = torch.stack(list(scores.valid.values())).any(0).any(1) & total.isfinite()
        # A log-likelihood's gradient is the expected counts.
        counts = torch.autograd.grad(total, [fused, *log_weights], aligned.to(total.dtype), retain_graph=True)
    return torch.where(aligned, total.detach(), 0.0), *counts


def transcript_grammar(words: Sequence[str]) -> Grammar:
    """The grammar whose only sentence is `words`."""
    arcs = tuple(WordArc(position, position + 1, word, 0.0) for position, word in enumerate(words))
    return Grammar(len(words) + 1, arcs, (*[-torch.inf] * len(words), 0.0))
