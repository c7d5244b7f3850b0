"""Gaussian scores and statistics on the CPU, without gradients.

Scores take vector lanes across a tile of 64 frames, and subtract the mean before squaring, so nothing cancels.
Statistics visit only the frames that occupy each state, with lanes across dimensions and sums in float64.
Nothing here checks bounds: `GaussianMixture` checks its arguments and its own parameters at every call.
"""

from math import prod
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from avsr_torch.emissions.quadratic import LOWEST_EXPONENT, NEGLIGIBLE_OCCUPANCY, Moments
from avsr_torch.hmm.kernels.cpu.launch import count_workers, inlined, kernel, launch
from avsr_torch.hmm.kernels.cpu.simd import (
    LANES,
    Pointer,
    Vector,
    broadcast,
    exponent_of,
    full,
    load,
    mantissa_of,
    maximum,
    multiply_add,
    row_of,
    store,
    take_ticket,
)
from avsr_torch.hmm.kernels.cpu.wide import from_log, or_zero, to_float, to_log

_TILE = 4 * LANES
_BLOCK = 8 * _TILE  # frames whose float64 copy stays in the cache while every state reads it
_MOST_PARTIAL_SUMS = 2**24

Quad = tuple[Vector, Vector, Vector, Vector]


class Components(NamedTuple):
    """A component's log density is `constant - |whitening (frame - mean)|^2`."""

    means: np.ndarray  # [P, M, D]
    whitening: np.ndarray  # [P, M, D], a diagonal, or [P, M, D * D], lower triangular
    constants: np.ndarray  # [P, M]


def scores(features: Tensor, columns: Tensor, components: Components) -> Tensor:
    """Features [G, n, D] and columns [G, K] -> [G, n, K]."""
    result = features.new_empty(*features.shape[:2], columns.shape[1])
    workers = _count_workers(features, columns, components, _TILE)
    workspace = _workspace(workers, components, features.dtype)
    launch(_score, workers, _array(features), _array(columns), components, workspace, result.numpy())
    return result


def moments(
    features: Tensor, occupancy: Tensor, columns: Tensor, components: Components, origin: Tensor, is_full: bool
) -> Moments:
    """Each component's weighted sums of 1, of `frame - origin`, and of its squares or outer product."""
    dim = features.shape[2]
    shape = (*components.constants.shape, (dim + 4) // 4 * 4 if is_full else 2, (dim + LANES) // LANES * LANES)
    workers = min(_count_workers(features, columns, components, _BLOCK), _MOST_PARTIAL_SUMS // prod(shape) + 1)
    partial = np.zeros((workers, *shape))
    # The ones after each centred frame give the counts and the sums. The last rows hold a tile's weights.
    centred = _ones((workers, _BLOCK + _TILE // LANES, shape[3]), torch.float64)
    arrays = map(_array, (features, occupancy, columns, origin))
    occupied = np.empty((workers, _BLOCK), np.int64)
    launch(
        _accumulate,
        workers,
        *arrays,
        components,
        _workspace(workers, components, features.dtype),
        centred,
        occupied,
        partial,
    )
    totals = torch.from_numpy(partial).sum(0)
    if not is_full:
        return totals[..., 0, dim], totals[..., 0, :dim], totals[..., 1, :dim]
    lower = totals[..., :dim, :dim]
    return totals[..., dim, dim], totals[..., dim, :dim], lower.tril() + lower.tril(-1).mT


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.contiguous().numpy(force=True)


def _ones(shape: tuple[int, ...], dtype: torch.dtype) -> np.ndarray:
    """Unlike NumPy's, torch's memory starts on a cache line."""
    return torch.ones(shape, dtype=dtype, device="cpu").numpy()


def _workspace(workers: int, components: Components, dtype: torch.dtype) -> np.ndarray:
    """Each worker's tile has rows for the frames [D], scratch [D], the components' shares [M] and the score."""
    _, mixtures, dim = components.means.shape
    return _ones((workers, 2 * dim + mixtures + 1, _TILE), dtype)


def _count_workers(features: Tensor, columns: Tensor, components: Components, step: int) -> int:
    groups, frames, dim = features.shape
    per_frame = dim + columns.shape[1] * (1 + prod(components.whitening.shape[1:]) // LANES)
    return count_workers(groups * -(-frames // step), groups * frames * per_frame)


@inlined
def _load(at: Pointer) -> Quad:
    return load(at), load(at + LANES), load(at + 2 * LANES), load(at + 3 * LANES)


@inlined
def _store(at: Pointer, a: Quad) -> None:
    store(at, a[0])
    store(at + LANES, a[1])
    store(at + 2 * LANES, a[2])
    store(at + 3 * LANES, a[3])


@inlined
def _repeat(x: Vector) -> Quad:
    return x, x, x, x


@inlined
def _subtract(a: Quad, b: Quad) -> Quad:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2], a[3] - b[3]


@inlined
def _multiply_add(a: Quad, b: Quad, c: Quad) -> Quad:
    return (
        multiply_add(a[0], b[0], c[0]),
        multiply_add(a[1], b[1], c[1]),
        multiply_add(a[2], b[2], c[2]),
        multiply_add(a[3], b[3], c[3]),
    )


@inlined
def _distances(tile: Pointer, centred: Pointer, mean: Pointer, whitening: Pointer, dim: int, is_full: bool) -> Quad:
    total = zero = _repeat(full(tile, 0.0))
    if not is_full:
        for d in range(dim):
            x, scale = _subtract(_load(tile + d * _TILE), _repeat(broadcast(mean + d))), broadcast(whitening + d)
            x = x[0] * scale, x[1] * scale, x[2] * scale, x[3] * scale
            total = _multiply_add(x, x, total)
        return total
    for d in range(dim):
        _store(centred + d * _TILE, _subtract(_load(tile + d * _TILE), _repeat(broadcast(mean + d))))
    if dim % 2:
        x = _multiply_add(_load(centred), _repeat(broadcast(whitening)), zero)
        total = _multiply_add(x, x, total)
    # Two rows at a time make eight independent sums, which keeps the multipliers busy.
    for row in range(dim % 2, dim, 2):
        upper = lower = zero
        for d in range(row + 2):
            x = _load(centred + d * _TILE)
            upper = _multiply_add(x, _repeat(broadcast(whitening + (row * dim + d))), upper)
            lower = _multiply_add(x, _repeat(broadcast(whitening + (row * dim + dim + d))), lower)
        total = _multiply_add(upper, upper, _multiply_add(lower, lower, total))
    return total


@kernel
def _score_tile(components: Components, state: int, tile: Pointer) -> None:
    """Fill in the tile's shares and score. A lone component's share stays 1."""
    _, mixtures, dim = components.means.shape
    size = components.whitening.shape[2]
    means, whitening = row_of(components.means, state), row_of(components.whitening, state)
    constants, shares = row_of(components.constants, state), tile + 2 * dim * _TILE
    for m in range(mixtures):
        distances = _distances(tile, tile + dim * _TILE, means + m * dim, whitening + m * size, dim, size > dim)
        _store(shares + (m if mixtures > 1 else 1) * _TILE, _subtract(_repeat(broadcast(constants + m)), distances))
    for at in range(0, _TILE if mixtures > 1 else 0, LANES):
        top = load(shares + at)
        for m in range(1, mixtures):
            top = maximum(load(shares + (m * _TILE + at)), top)
        total = full(top, 0.0)
        for m in range(mixtures):
            below = maximum(full(top, LOWEST_EXPONENT), load(shares + (m * _TILE + at)) - or_zero(top))
            mantissa, exponent = from_log(below)
            odds = multiply_add(below, 0.0, to_float(mantissa, exponent))  # keeps NaN, as does the product below
            store(shares + (m * _TILE + at), odds)
            total = total + odds
        for m in range(mixtures):
            store(shares + (m * _TILE + at), load(shares + (m * _TILE + at)) / total)
        log_total = multiply_add(total, 0.0, to_log(mantissa_of(total), exponent_of(total)))
        store(shares + (mixtures * _TILE + at), top + log_total)


@inlined
def _set_lane(tile: Pointer, lane: int, frame: Pointer, dim: int) -> None:
    for d in range(dim):
        tile[d * _TILE + lane] = frame[d]


@kernel
def _score(
    worker: int,
    tickets: np.ndarray,
    features: np.ndarray,
    columns: np.ndarray,
    components: Components,
    workspace: np.ndarray,
    out: np.ndarray,
) -> None:
    groups, length, dim = features.shape
    tiles, count, tile = -(-length // _TILE), columns.shape[1], row_of(workspace, worker)
    result = tile + (workspace.shape[1] - 1) * _TILE
    while True:
        ticket = take_ticket(tickets)
        if ticket >= groups * tiles:
            return
        group, start = ticket // tiles, ticket % tiles * _TILE
        size = min(_TILE, length - start)
        for i in range(size):
            _set_lane(tile, i, row_of(features, group) + (start + i) * dim, dim)
        poison = zero = _repeat(full(tile, 0.0))  # NaN where a frame is not finite
        for d in range(dim):
            poison = _multiply_add(_load(tile + d * _TILE), zero, poison)
        for k in range(count):
            _score_tile(components, columns[group, k], tile)
            _store(result, _subtract(_load(result), poison))
            target = row_of(out, group) + (start * count + k)
            for i in range(size):
                target[i * count] = result[i]


@inlined
def _add_squares(rows: Pointer, chosen: Pointer, weights: Pointer, count: int, width: int, totals: Pointer) -> None:
    for at in range(0, width, LANES):
        sums, squares = load(totals + at), load(totals + (width + at))
        for i in range(count):
            x = load(rows + (chosen[i] * width + at))
            weighted = x * broadcast(weights + i)
            sums, squares = sums + weighted, multiply_add(weighted, x, squares)
        store(totals + at, sums)
        store(totals + (width + at), squares)


@inlined
def _add_products(
    rows: Pointer, chosen: Pointer, weights: Pointer, count: int, height: int, width: int, totals: Pointer
) -> None:
    """Add to the lower triangle, four rows at a time."""
    for top in range(0, height, 4):
        for at in range(0, top + 1, LANES):
            sums = _repeat(full(rows, 0.0))
            for i in range(count):
                row = rows + chosen[i] * width
                x = row + top
                factors = broadcast(x), broadcast(x + 1), broadcast(x + 2), broadcast(x + 3)
                sums = _multiply_add(factors, _repeat(load(row + at) * broadcast(weights + i)), sums)
            for j in range(4):
                cell = totals + ((top + j) * width + at)
                store(cell, load(cell) + sums[j])


@kernel
def _accumulate(
    worker: int,
    tickets: np.ndarray,
    features: np.ndarray,
    occupancy: np.ndarray,
    columns: np.ndarray,
    origin: np.ndarray,
    components: Components,
    workspace: np.ndarray,
    centred: np.ndarray,
    lists: np.ndarray,
    partial: np.ndarray,
) -> None:
    groups, length, dim = features.shape
    parts, _, mixtures, height, width = partial.shape
    blocks, count = -(-length // _BLOCK), columns.shape[1]
    tile, rows, occupied = row_of(workspace, worker), row_of(centred, worker), row_of(lists, worker)
    weight = rows + _BLOCK * width
    # Each partial sum has a fixed share of the blocks, so that rounding does not depend on the threads' timing.
    while True:
        part = take_ticket(tickets)
        if part >= parts:
            return
        for block in range(part, groups * blocks, parts):
            group, start = block // blocks, block % blocks * _BLOCK
            size, frames = min(_BLOCK, length - start), row_of(features, group) + start * dim
            for t in range(size):
                for d in range(dim):
                    rows[t * width + d] = frames[t * dim + d] - origin[d]
            for k in range(count):
                shares, state, found = row_of(occupancy, group) + (start * count + k), columns[group, k], 0
                for t in range(size):
                    occupied[found] = t
                    found += not shares[t * count] <= NEGLIGIBLE_OCCUPANCY  # NaN counts, so that it is reported
                for first in range(0, found, _TILE):
                    chosen, taken = occupied + first, min(_TILE, found - first)
                    if mixtures > 1:
                        for i in range(taken):
                            _set_lane(tile, i, frames + chosen[i] * dim, dim)
                        _score_tile(components, state, tile)
                    for m in range(mixtures):
                        for i in range(taken):
                            weight[i] = shares[chosen[i] * count] * tile[(2 * dim + m) * _TILE + i]
                        totals = row_of(partial, part) + (state * mixtures + m) * height * width
                        if height == 2:
                            _add_squares(rows, chosen, weight, taken, width, totals)
                        else:
                            _add_products(rows, chosen, weight, taken, height, width, totals)
