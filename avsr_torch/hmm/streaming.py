"""Inference over an endless sequence, a chunk at a time and in constant memory."""

from math import inf
from typing import NamedTuple

import torch
from torch import Tensor

from avsr_torch.hmm.batch import Lengths
from avsr_torch.hmm.chunks import Carry, backtrace, forward, viterbi_forward
from avsr_torch.hmm.functional import arc_labels
from avsr_torch.hmm.graph import Graph


class Filter:
    """Tracks p(state now | frames so far). The results do not depend on where the chunks are cut."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._carry: Carry | None = None

    def push(self, scores: Tensor, lengths: Lengths = None) -> Tensor:
        """Take the next scores [B, T, P], and return each frame's filtered probabilities [B, T, S]."""
        filtered = forward(scores, self.graph, lengths, self._carry)
        self._carry = filtered.carry
        return filtered.probabilities()

    @property
    def log_likelihood(self) -> Tensor:
        """log p(frames so far) [B], in float64 and without final weights."""
        return torch.zeros((), dtype=torch.float64) if self._carry is None else self._carry.log_offset


class Decided(NamedTuple):
    """The frames decided by one call, which follow those of the call before. Indices are as in `BestPath`."""

    states: Tensor  # [B, n]
    labels: Tensor  # [B, n]


class FixedLagViterbi:
    """Decides each frame, by the best path so far, once `lag` more frames have come.

    The decisions are exactly `viterbi`'s where the competing paths merge within `lag` frames. Otherwise a later path
    can overtake one that was already reported, and the join between two calls may then be no arc of the graph.
    """

    def __init__(self, graph: Graph, lag: int) -> None:
        if lag < 0:
            raise ValueError(f"lag must be at least 0, got {lag}")
        self.graph, self.lag = graph, lag
        self._carry: Carry | None = None
        self._backpointers = torch.empty(0, dtype=torch.int32, device=graph.device)

    def push(self, scores: Tensor) -> Decided:
        """Take the next scores [B, T, P], and return all undecided frames but the latest `lag`."""
        backpointers, self._carry = viterbi_forward(scores, self.graph, None, self._carry)
        self._backpointers = torch.cat([self._backpointers, backpointers], 1)
        return self._decide(self._carry.log_scores, max(self._backpointers.shape[1] - self.lag, 0))

    @torch.no_grad()
    def finish(self) -> Decided:
        """End the sequence, with the final weights, and return the remaining frames. The next `push` starts anew."""
        if self._carry is None:
            nothing = torch.empty(self.graph.batch_size or 1, 0, dtype=torch.int64, device=self.graph.device)
            return Decided(nothing, nothing)
        decided = self._decide(self._carry.log_scores + self.graph.log_final, self._backpointers.shape[1])
        self._carry, self._backpointers = None, self._backpointers.new_empty(0)
        return decided

    def _decide(self, log_scores: Tensor, count: int) -> Decided:
        best, last_states = log_scores.max(1)
        states, arcs = backtrace(self._backpointers, self.graph, last_states.where(best > -inf, -1))
        self._backpointers = self._backpointers[:, count:].clone()  # a view would keep the whole chunk alive
        return Decided(states[:, :count], arc_labels(arcs[:, :count], self.graph))
