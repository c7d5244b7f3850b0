"""The loop of `HMM.fit`."""

import copy
from collections.abc import Mapping
from math import inf
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

from avsr_torch.hmm.alignment import minimum_frames
from avsr_torch.hmm.em import expectations
from avsr_torch.hmm.em_corpus import Batch, Corpus
from avsr_torch.hmm.em_report import FitReport, diagnose
from avsr_torch.hmm.model_inputs import blanked, frame_mask

if TYPE_CHECKING:
    from avsr_torch.hmm.model import HMM

# An allowed arc that the data never took stays allowed, and its logit finite.
_UNSEEN_PROBABILITY = 1e-10
_TRIAL_ITERATIONS = 20


class _Totals(NamedTuple):
    log_likelihood: float  # a frame
    skipped: list[int]
    arc_counts: Tensor
    initial_counts: Tensor
    statistics: dict[str, Tensor]


def initialize(model: "HMM", corpus: Corpus, sticky: bool = True) -> None:
    """Start the emissions, and the transitions unless they have been set. `sticky` expects states to last."""
    in_order = not model.allowed_arcs.tril(-1).any()
    frames, states = corpus.frames, corpus.known_states(in_order)
    if corpus.seen is not None:
        frames, states = frames[corpus.seen], states[corpus.seen]
    model.emissions.initialize(frames, states)
    if model.transition_logits.any():
        return
    others = (model.allowed_arcs.sum(1) - 1).clamp(min=1)
    if in_order:  # the last state stays for free, and would draw every frame unless the others expect their share
        stay_odds = others * (corpus.lengths.float().mean() / model.num_states - 1).clamp(min=1)
    else:
        stay_odds = 4 * others if sticky else torch.full_like(model.initial_logits, 0.5)
    model.transition_logits.diagonal().copy_(stay_odds.log())


def fit(
    model: "HMM", corpus: Corpus, iterations: int, tolerance: float, starts: int, options: Mapping[str, float]
) -> FitReport:
    batches = corpus.batches()

    def converged(history: list[float]) -> bool:
        return len(history) > 1 and abs(history[-1] - history[-2]) < tolerance

    def climb(history: list[float], limit: int) -> _Totals:
        while True:
            totals = _expect(model, batches)
            history.append(totals.log_likelihood)
            if not converged(history):
                model.emissions.update(totals.statistics, **options)
                _maximize(model.transition_logits, totals.arc_counts)
                _maximize(model.initial_logits, totals.initial_counts)
            if converged(history) or len(history) >= limit:
                return totals

    history: list[float] = []
    if hasattr(model.emissions, "initialize") and not any(x.any() for x in model.emissions.parameters()):
        model.scores(batches[0].features)  # a wrong shape is best reported as the caller gave it
        blank, trials = copy.deepcopy(model.state_dict()), []
        for start in range(starts):
            model.load_state_dict(blank)
            initialize(model, corpus, sticky=start % 2 == 0)
            history = []
            totals = climb(history, min(iterations, _TRIAL_ITERATIONS))
            trials.append((history, totals, copy.deepcopy(model.state_dict())))
        history, totals, best = max(trials, key=lambda trial: trial[0][-1])
        model.load_state_dict(best)
    if not converged(history) and len(history) < iterations:
        totals = climb(history, iterations)
    diagnostics = diagnose(history, totals.skipped, totals.arc_counts, totals.initial_counts, model.allowed_arcs)
    return FitReport(history, converged(history), totals.skipped, diagnostics)


def _expect(model: "HMM", batches: list[Batch]) -> _Totals:
    graph = model.graph()
    total, frames, skipped = 0.0, 0, []
    arc_counts = torch.zeros_like(graph.log_weights, dtype=torch.float64)
    initial_counts = torch.zeros_like(graph.log_initial, dtype=torch.float64)
    statistics: dict[str, Tensor] = {}
    for members, features, lengths, seen, labels in batches:
        found = expectations(model._scores(features, lengths, seen, labels), graph, lengths)
        if (spoiled := found.log_likelihood.isnan()).any():
            raise ValueError(f"sequence {int(members[spoiled][0])} has a likelihood of NaN: check the parameters")
        fits = found.log_likelihood > -inf
        skipped += members[~fits].tolist()
        total += float(found.log_likelihood[fits].sum(dtype=torch.float64))
        frames += int((lengths if seen is None else (seen & frame_mask(seen, lengths)).sum(1))[fits].sum())
        arc_counts += found.weight_counts
        initial_counts += found.initial_counts
        occupancy = found.occupancy if seen is None else blanked(found.occupancy, seen)
        for name, value in model.emissions.statistics(features, occupancy).items():
            statistics[name] = statistics.get(name, 0) + value
    if frames == 0:
        longest = batches[0].features.shape[1]
        raise ValueError(
            f"no sequence has a path: the longest has {longest} frames, and the model needs at least "
            f"{minimum_frames(graph):.0f}. Labels, or symbols of probability zero, can also rule out every path"
        )
    return _Totals(total / frames, sorted(skipped), arc_counts.view_as(model.allowed_arcs), initial_counts, statistics)


def _maximize(logits: Tensor, counts: Tensor) -> None:
    """Set each row that has counts to their proportions."""
    totals = counts.sum(-1, keepdim=True)
    logits.copy_((counts / totals).clamp(min=_UNSEEN_PROBABILITY).log().where(totals > 1e-6, logits))
