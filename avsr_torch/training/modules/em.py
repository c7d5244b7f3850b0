"""Embedded re-estimation from transcripts alone, by Baum-Welch or along the best path."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from avsr_torch.fusion import WeightedProduct
from avsr_torch.hmm import log_likelihood, viterbi
from avsr_torch.language import Grammar, Lexicon, Network, WordArc
from avsr_torch.recognition import Recognizer
from avsr_torch.recognition.scoring import Scores
from avsr_torch.training.data.corpus import Batch
from avsr_torch.training.running.runner import Statistics


class Alignment(NamedTuple):
    """How a batch's frames fall on the K states of each transcript."""

    occupancy: Tensor  # [B, T, K]; zero for a clip that none of the guiding streams can align
    columns: Tensor  # [B, K]
    transitions: Tensor  # [P, 3] expected counts
    log_likelihood: Tensor  # [B]


class Aligner:
    """The E-step, under the product of the `guide` streams' likelihoods, each raised to its weight."""

    def __init__(self, model: Recognizer, guide: Mapping[str, float], best_path: bool = False) -> None:
        self.model, self.rule, self.best_path = model, WeightedProduct(guide), best_path
        self._lexicon: tuple[Tensor, Lexicon] | None = None

    def forget(self) -> None:
        """Call this when the transitions have changed."""
        self._lexicon = None

    def __call__(self, batch: Batch) -> Alignment:
        model = self.model
        with torch.enable_grad():
            if self._lexicon is None:
                log_transitions = model.words.log_transitions.detach().requires_grad_()
                self._lexicon = log_transitions, model.words.lexicon(log_transitions)
            log_transitions, lexicon = self._lexicon
            network = lexicon.expand_each([transcript_grammar(example.words) for example in batch.examples])
        with torch.no_grad():
            scores = model.scorer(batch.observations, self.rule.streams, network.columns)
            fused = self.rule(scores.scores, scores.valid)
        total, occupancy, transitions = expected_counts(fused, scores, network, [log_transitions], self.best_path)
        return Alignment(occupancy, network.columns, transitions, total)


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


class Reestimation:
    """One EM pass: `aligner` places the frames, and the emission models of `trained` and the transitions follow.

    Args:
        variance_floor, prior_count: as in `GaussianMixture.update`.
    """

    def __init__(self, aligner: Aligner, trained: Sequence[str], variance_floor: float, prior_count: float) -> None:
        self.aligner, self.trained, self.model = aligner, trained, aligner.model
        self.variance_floor, self.prior_count = variance_floor, prior_count

    def collect(self, batch: Batch) -> Statistics:
        occupancy, columns, transitions, log_likelihood = self.aligner(batch)
        emissions = {}
        for name in self.trained:
            features, valid = self.model.scorer.inputs(batch.observations, name)
            emissions[name] = self.model.scorer.emissions[name].statistics(
                features, occupancy * valid[..., None], columns
            )
        return {
            "emissions": emissions,
            "transitions": transitions.double(),
            "log_likelihood": log_likelihood.sum(dtype=torch.float64),
        }

    def update(self, total: Statistics) -> None:
        for name in self.trained:
            self.model.scorer.emissions[name].update(total["emissions"][name], self.variance_floor, self.prior_count)
        # While other streams only follow an alignment, it has to stay as it is.
        if set(self.aligner.rule.streams) <= set(self.trained):
            self.model.words.update(total["transitions"])
            self.aligner.forget()


def transcript_grammar(words: Sequence[str]) -> Grammar:
    """The grammar whose only sentence is `words`."""
    arcs = tuple(WordArc(position, position + 1, word, 0.0) for position, word in enumerate(words))
    return Grammar(len(words) + 1, arcs, (*[-torch.inf] * len(words), 0.0))
