"""The two steps of EM, for an `HMM` and a whole corpus."""

from collections.abc import Mapping
from math import inf
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

from avsr_torch.hmm.alignment import minimum_frames
from avsr_torch.hmm.em import expectations
from avsr_torch.hmm.em_corpus import Batch
from avsr_torch.hmm.model_inputs import blanked, frame_mask

if TYPE_CHECKING:
    from avsr_torch.hmm.model import HMM

# An allowed arc that the data never took stays allowed, and its logit finite.
_UNSEEN_PROBABILITY = 1e-10


class Totals(NamedTuple):
    """What an E-step found."""

    log_likelihood: float  # a frame
    skipped: list[int]  # the sequences that had no path
    arc_counts: Tensor  # [S, S]
    initial_counts: Tensor  # [S]
    statistics: dict[str, Tensor]  # the emissions' own


def expect(model: "HMM", batches: list[Batch]) -> Totals:
    """The E-step."""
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
    return Totals(total / frames, sorted(skipped), arc_counts.view_as(model.allowed_arcs), initial_counts, statistics)


def maximize(model: "HMM", totals: Totals, options: Mapping[str, float]) -> int:
    """The M-step. Return how many variances were floored, if the emissions say."""
    floored = model.emissions.update(totals.statistics, **options)
    _set_proportions(model.transition_logits, totals.arc_counts)
    _set_proportions(model.initial_logits, totals.initial_counts)
    return floored if isinstance(floored, int) else 0


def _set_proportions(logits: Tensor, counts: Tensor) -> None:
    """Set each row that has counts to their proportions."""
    totals = counts.sum(-1, keepdim=True)
    logits.copy_((counts / totals).clamp(min=_UNSEEN_PROBABILITY).log().where(totals > 1e-6, logits))
