"""The forward recursions over one chunk of frames at a time. None of these results has a gradient."""

from math import e, log2
from typing import NamedTuple

import torch
from torch import Tensor

from avsr_torch.hmm import ops
from avsr_torch.hmm.batch import Lengths, checked_lengths, make_trellis
from avsr_torch.hmm.checks import as_indices, check_device, check_shape
from avsr_torch.hmm.graph import Graph
from avsr_torch.hmm.kernels.interface import Trellis
from avsr_torch.hmm.precision import widest_float


class Carry(NamedTuple):
    """A recursion's state after a chunk. The size of the scores stays bounded however long the sequence is."""

    log_scores: Tensor  # [B, S]: each state's score at the latest frame, less the offset
    log_offset: Tensor  # [B], float64 where the device has it
    started: Tensor  # [B], bool: whether there has been a frame; until then `log_scores` is the initial weights


class Filtered(NamedTuple):
    log_filtered: Tensor  # [B, T, S]: log p(state at t | frames up to t); -inf past each length
    log_likelihood: Tensor  # [B]: log p(all frames so far), without final weights
    carry: Carry

    def probabilities(self) -> Tensor:
        """The exponential of `log_filtered`. Most of it underflows, where `exp` takes eight times as long as `exp2`."""
        return (self.log_filtered * log2(e)).exp2_()


class ViterbiChunk(NamedTuple):
    backpointers: Tensor  # [B, T, S + J], int32: the best arc into each node on the way to frame t, or -1
    carry: Carry


class Trace(NamedTuple):
    states: Tensor  # [B, T], as in `BestPath`
    arcs: Tensor  # [B, T, 2], as in `BestPath`; the first frame has arcs if its chunk was given a carry


@torch.no_grad()
def forward(scores: Tensor, graph: Graph, lengths: Lengths = None, carry: Carry | None = None) -> Filtered:
    """Filter a chunk of scores [B, T, P]. Pass the result's `carry` with the next chunk."""
    trellis, carry = _resume(scores, graph, lengths, carry)
    log_total, log_filtered = ops.forward(*trellis, True)
    log_scores = carry.log_scores
    if scores.shape[1] > 0:
        last = (trellis.lengths.to(scores.device, non_blocking=True) - 1).clamp(0, scores.shape[1] - 1)
        log_scores = log_filtered.take_along_dim(last[:, None, None], 1)[:, 0]
    carry = _advance(carry, trellis, log_scores, log_total)
    return Filtered(log_filtered, carry.log_offset.to(log_filtered.dtype), carry)


@torch.no_grad()
def viterbi_forward(scores: Tensor, graph: Graph, lengths: Lengths = None, carry: Carry | None = None) -> ViterbiChunk:
    """Extend the best path into every state over a chunk of scores [B, T, P]. Final weights are not applied."""
    trellis, carry = _resume(scores, graph, lengths, carry)
    backpointers, log_scores, log_offset = ops.viterbi_forward(*trellis)
    return ViterbiChunk(backpointers, _advance(carry, trellis, log_scores, log_offset))


def backtrace(backpointers: Tensor, graph: Graph, last_states: Tensor, lengths: Lengths = None) -> Trace:
    """Trace the best paths that end in `last_states` [B] (-1 for none), through one chunk or several joined in time."""
    check_shape("backpointers", backpointers, ("B", "T", graph.num_states + graph.num_junctions))
    if backpointers.dtype != torch.int32:
        raise ValueError(f"backpointers must be torch.int32, as viterbi_forward returns them, got {backpointers.dtype}")
    lengths = checked_lengths("backpointers", backpointers, graph, lengths)
    last_states = as_indices("last_states", last_states, backpointers.device)
    check_shape("last_states", last_states, (backpointers.shape[0],))
    return Trace(*ops.backtrace(backpointers, graph.structure.source, last_states, lengths, graph.num_states))


def _resume(scores: Tensor, graph: Graph, lengths: Lengths, carry: Carry | None) -> tuple[Trellis, Carry]:
    trellis = make_trellis(scores, graph, lengths)
    size = scores.shape[0]
    if carry is None:
        log_offset = scores.new_zeros(size, dtype=widest_float(scores.device))
        carry = Carry(trellis.log_initial.expand(size, -1), log_offset, log_offset.bool())
    for name, shape in ("log_scores", (size, graph.num_states)), ("log_offset", (size,)), ("started", (size,)):
        check_shape(f"carry.{name}", getattr(carry, name), shape)
        check_device(f"carry.{name}", getattr(carry, name), "scores", scores.device)
    resumed = carry.started.bool()
    log_initial = carry.log_scores.to(trellis.scores.dtype).where(resumed[:, None], trellis.log_initial)
    return trellis._replace(log_initial=log_initial, log_final=torch.zeros_like(log_initial), resumed=resumed), carry


def _advance(carry: Carry, trellis: Trellis, log_scores: Tensor, log_gain: Tensor) -> Carry:
    moved = (trellis.lengths != 0).to(log_gain.device, non_blocking=True)
    return Carry(
        log_scores.where(moved[:, None], trellis.log_initial), carry.log_offset + log_gain, carry.started | moved
    )
