"""From the sweeps' histories to probabilities and counts. No frame depends on another, so these fill the device."""

import triton
import triton.language as tl
from torch import Tensor

from avsr_torch.hmm.kernels.cuda.frame import INF, accumulate, exp, finite, log_sum, weighted
from avsr_torch.hmm.kernels.cuda.launch import batch_stride, kernel, launch
from avsr_torch.hmm.kernels.cuda.sweeps import Swept
from avsr_torch.hmm.kernels.interface import Trellis

TILE = 1024
# Counting splits time until there are about this many programs, enough for the largest device.
_PROGRAMS = 2048


@triton.jit
def _joint(
    log_alphas: tl.tensor, log_betas: tl.tensor, states: tl.tensor, real: tl.tensor, SMOOTH: tl.constexpr
) -> tl.tensor:
    terms = tl.load(log_alphas + states, real, -INF)
    if SMOOTH:
        terms += tl.load(log_betas + states, real, 0.0)
    return terms


@kernel
def _normalise(
    history: tl.tensor,
    log_betas: tl.tensor,
    result: tl.tensor,
    log_sums: tl.tensor,
    log_totals: tl.tensor,
    lengths: tl.tensor,
    frames: tl.tensor,
    num_states: tl.tensor,
    num_nodes: tl.tensor,
    FRAMES: tl.constexpr,
    STATES: tl.constexpr,
    SMOOTH: tl.constexpr,
) -> None:
    blocks = tl.cdiv(frames, FRAMES)
    sequence = (tl.program_id(0) // blocks).to(tl.int64)
    times = tl.program_id(0) % blocks * FRAMES + tl.arange(0, FRAMES)[:, None]
    rows = sequence * frames + times
    inside = times < tl.load(lengths + sequence)
    history += rows * num_nodes
    log_betas += rows * num_states
    result += rows * num_states

    tops = tl.full((FRAMES, STATES), -INF, history.dtype.element_ty)
    totals = tl.full((FRAMES, STATES), 0, result.dtype.element_ty)
    for first in range(0, num_states, STATES):
        states = first + tl.arange(0, STATES)[None, :]
        terms = _joint(history, log_betas, states, inside & (states < num_states), SMOOTH)
        tops, totals, _old, _new = accumulate(tops, totals, terms)
    # Both parts of the sum are subtracted in turn, for together they would round to the precision of the larger.
    top = finite(tl.max(tops, 1))[:, None]
    rest = finite(log_sum(tops - top, totals, 1))[:, None]
    rest = tl.where(inside, tl.where(tl.load(log_totals + sequence) < INF, rest, float("nan")), 0.0)
    tl.store(log_sums + rows, top + rest, inside)

    for first in range(0, num_states, STATES):
        states = first + tl.arange(0, STATES)[None, :]
        terms = _joint(history, log_betas, states, inside & (states < num_states), SMOOTH) - top - rest
        if SMOOTH:
            terms = exp(terms, totals.dtype)
        tl.store(result + states, terms, (times < frames) & (states < num_states))


def normalise(trellis: Trellis, swept: Swept, smooth: bool) -> tuple[Tensor, Tensor]:
    """Return the log filtered probabilities [B, T, S], or the posteriors; and the log of each frame's sum [B, T]."""
    (size, frames, num_nodes), num_states = swept.history.shape[1:], trellis.log_initial.shape[1]
    result = trellis.scores.new_empty(size, frames, num_states)
    log_sums = swept.history.new_empty(size, frames)
    states = min(triton.next_power_of_2(num_states), TILE)
    launch(
        _normalise,
        (size * triton.cdiv(frames, TILE // states),),
        *(swept.history, swept.log_betas, result, log_sums, swept.log_totals, trellis.lengths),
        *(frames, num_states, num_nodes),
        FRAMES=TILE // states,
        STATES=states,
        SMOOTH=smooth,
    )
    return result, log_sums


@kernel
def _count(
    history: tl.tensor,
    value_history: tl.tensor,
    centred_values: tl.tensor,
    log_sums: tl.tensor,
    log_totals: tl.tensor,
    lengths: tl.tensor,
    source: tl.tensor,
    target: tl.tensor,
    log_arcs: tl.tensor,
    counts: tl.tensor,
    size: tl.tensor,
    frames: tl.tensor,
    num_states: tl.tensor,
    num_nodes: tl.tensor,
    num_arcs: tl.tensor,
    graph_stride: tl.tensor,
    weights_stride: tl.tensor,
    FRAMES: tl.constexpr,
    ARCS: tl.constexpr,
) -> None:
    blocks, part = tl.cdiv(num_arcs, ARCS), tl.program_id(1)
    sequence = (tl.program_id(0) // blocks).to(tl.int64)
    arcs = tl.program_id(0) % blocks * ARCS + tl.arange(0, ARCS)[None, :]
    tails = tl.load(source + sequence * graph_stride + arcs, arcs < num_arcs, -1)
    real = tails >= 0
    heads = tl.load(target + sequence * graph_stride + arcs, real, 0)
    log_weights = tl.load(log_arcs + sequence * weights_stride + arcs, real, -INF)
    if centred_values is not None:
        arc_values = tl.load(centred_values + sequence * num_arcs + arcs, real, 0.0)
    # The cells of an arc's ends between frames 0 and 1. A sweep keeps a junction with the frame that it reaches next.
    left = (sequence * frames + tl.where(tails < num_states, 0, 1)) * num_nodes + tails
    right = ((sequence + size) * frames + tl.where(heads < num_states, 1, 0)) * num_nodes + heads

    crossings = tl.load(lengths + sequence) - 1
    sums = tl.full((FRAMES, ARCS), 0, history.dtype.element_ty)
    for first in range(part * FRAMES, crossings, tl.num_programs(1) * FRAMES):
        times = first + tl.arange(0, FRAMES)[:, None].to(tl.int64)
        used, rows = real & (times < crossings), times * num_nodes
        log_taken = tl.load(history + left + rows, used, -INF) + tl.load(history + right + rows, used, -INF)
        log_taken -= tl.load(log_sums + sequence * frames + times, times < crossings, 0.0)
        taken = exp(log_taken + log_weights, log_weights.dtype)
        if centred_values is not None:
            values = tl.load(value_history + left + rows, used, 0.0) + tl.load(value_history + right + rows, used, 0.0)
            taken = weighted(taken, values + arc_values)
        sums += taken
    total = tl.where(tl.load(log_totals + sequence) < INF, tl.sum(sums, 0)[None, :], float("nan"))
    tl.store(
        counts + (part.to(tl.int64) * size + sequence) * num_arcs + arcs, tl.where(real, total, 0.0), arcs < num_arcs
    )


def count_arcs(trellis: Trellis, swept: Swept, log_sums: Tensor, centred_values: Tensor | None = None) -> Tensor:
    """Return each arc's expected count [B, A], summed in a fixed order and so the same in every run.

    Given each arc's value less the mean value of a path [B, A], return the count's covariance with that value.
    """
    (size, frames, num_nodes), num_arcs = swept.history.shape[1:], trellis.source.shape[1]
    if num_arcs == 0:
        return trellis.scores.new_empty(size, 0)
    arcs = min(triton.next_power_of_2(num_arcs), TILE // 8)
    programs = size * triton.cdiv(num_arcs, arcs)
    parts = min(triton.cdiv(_PROGRAMS, programs), triton.cdiv(frames, TILE // arcs))
    counts = trellis.scores.new_empty(parts, size, num_arcs)
    launch(
        _count,
        (programs, parts),
        *(swept.history, swept.value_history, centred_values, log_sums, swept.log_totals, trellis.lengths),
        *(trellis.source, trellis.target, trellis.log_arcs, counts),
        *(size, frames, trellis.log_initial.shape[1], num_nodes, num_arcs),
        *(batch_stride(trellis.source), batch_stride(trellis.log_arcs)),
        FRAMES=TILE // arcs,
        ARCS=arcs,
    )
    return counts.sum(0)
