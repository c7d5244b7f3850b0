"""What the resident and the streamed recursion share.

A *sweep* runs over one sequence's frames in one direction. At each frame the junctions collect from the states of the
frame before, the states collect from both (their *entering* scores), and the frame's scores are added. The largest
sum is then moved into a float64 offset, so the rest stays small however long the sequence is.

The nodes' scores may be float64 where the inputs are float32. Exponentials and logarithms, which are only taken of
differences, stay in the inputs' type.
"""

from typing import NamedTuple

import triton
import triton.language as tl

INF = tl.constexpr(float("inf"))


class Sweep(NamedTuple):
    """One program's work. Pointers are to its own sequence and direction; N is S + J."""

    scores: tl.tensor  # [T, P]
    columns: tl.tensor  # [S], if `tied`
    log_start: tl.tensor  # [S]: the initial weights, or backward the final ones
    neighbours: tl.tensor  # [A], by position
    log_weights: tl.tensor  # [A], by position
    history: tl.tensor  # [T, N], if `kept`: a frame's states, and the junctions that the sweep crossed to reach them
    log_betas: tl.tensor  # [T, S], if `backward`: the entering scores
    log_nodes: tl.tensor  # [2, N]: space for the latest frame's nodes, then for its states' entering scores
    length: tl.tensor
    num_columns: tl.tensor
    num_states: tl.tensor
    num_nodes: tl.tensor
    tied: tl.tensor
    kept: tl.tensor
    backward: tl.tensor
    resumed: tl.tensor


@triton.jit
def exp(values: tl.tensor, DTYPE: tl.constexpr) -> tl.tensor:
    """Exponentiate in DTYPE. In float32, `tl.exp` would spend three more instructions on subnormal results."""
    values = values.to(DTYPE)
    return tl.exp2(values * 1.4426950408889634) if values.dtype == tl.float32 else tl.exp(values)


@triton.jit
def finite(log_values: tl.tensor) -> tl.tensor:
    """Replace -inf by 0 in something to be subtracted, so that -inf stays -inf."""
    return tl.where(log_values == -INF, 0.0, log_values)


@triton.jit
def spoils(log_values: tl.tensor) -> tl.tensor:
    """Return 1 for NaN and +inf, and otherwise 0."""
    return tl.where(log_values < INF, 0, 1)


@triton.jit
def weighted(weights: tl.tensor, values: tl.tensor) -> tl.tensor:
    """Multiply, but let no value count where its weight is 0, not even an infinite one."""
    return tl.where(weights == 0, 0.0, weights * values)


@triton.jit
def largest(values: tl.tensor) -> tl.tensor:
    """Return a vector's maximum. As integers of the same order, a warp reduces in one instruction, not five rounds."""
    if values.dtype == tl.float32:
        bits = values.to(tl.int32, bitcast=True)
        bits = tl.max(bits ^ ((bits >> 31) & 0x7FFFFFFF), 0)
        top = (bits ^ ((bits >> 31) & 0x7FFFFFFF)).to(tl.float32, bitcast=True)
    else:
        top = tl.max(values, 0)
    return top


@triton.jit
def accumulate(top: tl.tensor, total: tl.tensor, terms: tl.tensor) -> tuple:
    """Add exp(terms) to total * exp(top), cell by cell, with one exponential. Also return the factors of both."""
    higher = tl.maximum(top, terms)
    ratio = exp(tl.minimum(top, terms) - finite(higher), total.dtype)
    old, new = tl.where(terms > top, ratio, 1.0), tl.where(terms > top, 1.0, ratio)
    return higher, total * old + new, old, new


@triton.jit
def log_sum(tops: tl.tensor, totals: tl.tensor, AXIS: tl.constexpr) -> tl.tensor:
    """Return log(sum(totals * exp(tops))) along an axis."""
    top = finite(tl.max(tops, AXIS, keep_dims=True))
    return tl.sum(top + tl.log(tl.sum(totals * exp(tops - top, totals.dtype), AXIS, keep_dims=True)), AXIS)


@triton.jit
def frame_at(sweep: Sweep, step: tl.tensor) -> tl.tensor:
    """Return the frame of a step, in 64 bits as it is about to become an offset."""
    return tl.where(sweep.backward, sweep.length - 1 - step, step).to(tl.int64)


@triton.jit
def columns_of(sweep: Sweep, nodes: tl.tensor) -> tl.tensor:
    columns = tl.load(sweep.columns + nodes, sweep.tied & (nodes < sweep.num_states), 0)
    return tl.where(sweep.tied, columns.to(tl.int32), nodes)


@triton.jit
def record(sweep: Sweep, frame: tl.tensor, nodes: tl.tensor, row: tl.tensor, entering: tl.tensor) -> None:
    tl.store(sweep.history + frame * sweep.num_nodes + nodes, row, sweep.kept & (nodes < sweep.num_nodes))
    tl.store(sweep.log_betas + frame * sweep.num_states + nodes, entering, sweep.backward & (nodes < sweep.num_states))
