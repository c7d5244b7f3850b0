"""What EM did, and what looks wrong with the result."""

from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor


@dataclass(frozen=True)
class FitReport:
    """Print it for a summary."""

    log_likelihoods: list[float]  # in nats a frame, before each update
    converged: bool  # whether the last three updates together gained less than the tolerance
    skipped: list[int]  # the sequences that had no path
    diagnostics: list[str]
    floored: int = 0  # how many variances the last update raised to their floor

    def __str__(self) -> str:
        history = self.log_likelihoods
        outcome = "converged" if self.converged else "stopped"
        summary = f"EM {outcome} after {len(history)} iterations: {history[0]:.4f} -> {history[-1]:.4f} nats a frame"
        if not self.converged and len(history) > 1:
            summary += f". The last gained {history[-1] - history[-2]:.2g}; call fit again to go on"
        if self.floored:
            summary += f"\n{self.floored} {'variance was' if self.floored == 1 else 'variances were'} floored."
        return "\n".join([summary, *self.diagnostics])


def diagnose(
    history: list[float], skipped: list[int], arc_counts: Tensor, initial_counts: Tensor, allowed_arcs: Tensor
) -> list[str]:
    """Explain the last E-step's counts, [S, S] and [S], and the course of the likelihood."""
    found = []
    if skipped:
        found.append(
            f"{_named('sequence', skipped)} skipped: no path fits. Check for sequences too short to reach an allowed "
            "end, and for labels that need a forbidden arc."
        )
    # float32 scores leave noise in the sixth digit.
    falls = [(old - new, i) for i, (old, new) in enumerate(pairwise(history), 1) if old - new > 1e-5 * max(abs(old), 1)]
    if falls:
        found.append(
            f"The likelihood fell by {falls[0][0]:.2g} a frame after update {falls[0][1]}. Plain EM never lowers it; a "
            "prior count or a raised floor can, and so can an emission module whose update does not maximise."
        )
    frames, stays = arc_counts.sum(0) + initial_counts, arc_counts.diagonal()
    if unused := (frames < 0.5).nonzero().flatten().tolist():
        found.append(f"{_named('state', unused)} never visited, and so not learned. Try fewer states or another start.")
    if rare := ((frames >= 0.5) & (frames < 2.5)).nonzero().flatten().tolist():
        found.append(f"{_named('state', rare)} fitted to one or two frames. Look for outliers, or try fewer states.")
    could_leave = allowed_arcs.sum(1) > allowed_arcs.diagonal()
    if traps := (could_leave & (frames >= 2.5) & (arc_counts.sum(1) - stays < 0.01)).nonzero().flatten().tolist():
        found.append(f"{_named('state', traps)} never left in this data, so the model all but forbids leaving.")
    return found


def equal_states(scores: Tensor) -> list[list[int]]:
    """The groups of states that give all frames the same `scores` [N, S]."""
    sums, order = scores.nan_to_num(neginf=0).sum(0).sort()
    groups = [[int(order[0])]]
    # Equal states have equal sums, so only neighbours in that order need comparing frame by frame.
    for state, near in zip(order[1:].tolist(), sums[1:].isclose(sums[:-1], 1e-4, 1e-4).tolist(), strict=True):
        if near and torch.allclose(scores[:, state], scores[:, groups[-1][-1]], 1e-4, 1e-4):
            groups[-1].append(state)
        else:
            groups.append([state])
    return [group for group in groups if len(group) > 1]


def diagnose_equal_states(at_start: list[list[int]], at_end: list[list[int]]) -> list[str]:
    """Name the states that started equal and stayed so."""
    groups = [set(before) & set(after) for before in at_start for after in at_end]
    return [
        f"{_named('state', sorted(group))} not told apart: they score every frame alike. EM cannot separate states "
        "that start equal, so give each different parameters, or give the emissions an `initialize` that does."
        for group in groups
        if len(group) > 1
    ]


def _named(noun: str, numbers: list[int]) -> str:
    if len(numbers) == 1:
        return f"{noun.capitalize()} {numbers[0]} was"
    more = f" and {len(numbers) - 10} more" if len(numbers) > 10 else ""
    return f"{noun.capitalize()}s {', '.join(map(str, numbers[:10]))}{more} were"
