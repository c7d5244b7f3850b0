"""Forced alignment."""

from collections.abc import Sequence
from itertools import islice
from math import inf
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from avsr_torch.hmm.batch import Lengths, checked_lengths
from avsr_torch.hmm.functional import viterbi
from avsr_torch.hmm.graph import Graph


class Span(NamedTuple):
    """A visit to a state, over frames `start` to `end` - 1."""

    state: int
    column: int
    start: int
    end: int


class Alignment(NamedTuple):
    states: Tensor  # [B, T], -1 past each length
    columns: Tensor  # [B, T]: the score column that each frame's state reads, -1 past each length
    durations: Tensor  # [B, S]: the frames spent in each state
    score: Tensor  # [B]: log p(frames, path)

    def spans(self) -> list[list[Span]]:
        """Each sequence's visits, in order."""
        changes = pad(self.states, (1, 1), value=-1).diff() != 0
        inside = self.states >= 0
        starts, ends = changes[:, :-1] & inside, changes[:, 1:] & inside
        fields = self.states[starts], self.columns[starts], starts.nonzero()[:, 1], ends.nonzero()[:, 1] + 1
        spans = map(Span, *(field.tolist() for field in fields))
        return [list(islice(spans, count)) for count in starts.sum(1).tolist()]


def align(scores: Tensor, graph: Graph, lengths: Lengths = None, names: Sequence[str] | None = None) -> Alignment:
    """Align scores [B, T, P] with their graphs.

    Sequences that have no path raise a ValueError, which calls them by their `names`. To skip them instead, compare
    the lengths with `minimum_frames` first, or use `viterbi`.
    """
    path = viterbi(scores, graph, lengths)
    if names is not None and len(names) != len(scores):
        raise ValueError(f"names must have an entry for each of the {len(scores)} sequences, got {len(names)}")
    failed = (~path.score.isfinite()).nonzero().flatten().tolist()
    if failed:
        have = checked_lengths("scores", scores, graph, lengths).tolist()
        need = minimum_frames(graph).expand(len(scores)).tolist()
        causes = [
            f"{f'sequence {b}' if names is None else names[b]} {_cause(path.score[b], have[b], need[b])}"
            for b in failed
        ]
        more = f"; and {len(causes) - 5} more" if len(causes) > 5 else ""
        raise ValueError(f"cannot align: {'; '.join(causes[:5])}{more}")
    slots = path.states + 1  # padding goes in front
    columns = pad(graph.columns, (1, 0), value=-1).expand(len(scores), -1).gather(1, slots)
    durations = slots.new_zeros(len(scores), graph.num_states + 1).scatter_add_(1, slots, torch.ones_like(slots))
    return Alignment(path.states, columns, durations[:, 1:], path.score)


@torch.no_grad()
def minimum_frames(graph: Graph) -> Tensor:
    """The length of the shortest path, [] or [B], as floats: inf where the graph has no path."""
    from avsr_torch.hmm.alignment_shortest import relax  # Numba is imported on first use

    graph.check()
    size, num_states, arcs = graph.batch_size or 1, graph.num_states, graph.structure.arcs()
    source, target, weight_index = (x.expand(size, -1) for x in (arcs.source, arcs.target, graph.weight_index))
    source, order = source.where(graph.log_weights.expand(size, -1).gather(1, weight_index) > -inf, -1).sort(1)
    frames = pad(torch.where(graph.log_initial > -inf, 1.0, inf).expand(size, -1), (0, graph.num_junctions), value=inf)
    frames, source, target = (x.cpu().contiguous() for x in (frames, source, target.gather(1, order)))
    relax(frames.numpy(), source.numpy(), target.numpy(), num_states)
    shortest = frames[:, :num_states].to(graph.device).where(graph.log_final > -inf, inf).amin(1)
    return shortest[0] if graph.batch_size is None else shortest


def _cause(score: Tensor, have: int, need: float) -> str:
    if score.isnan():
        return "has NaN or +inf among its scores or weights"
    if need == inf:
        return "has a graph with no path from a start to an end"
    if have < need:
        return f"has {have} frames, but its graph needs at least {need:.0f}"
    return f"has {have} frames, and no path of that length with finite scores"
