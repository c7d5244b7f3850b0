"""A shortcut for graphs with many arcs a state: one multiply-add an arc, on plain floats.

A row is scaled by its top and a state's weights by their largest, and whatever is then tiny is dropped. That can lose
the only path that matters, so each block's sums are tested afterwards, and redone on wide numbers unless all that
can have been dropped is below their rounding error.
"""

from math import inf

import numpy as np
from numba.core.codegen import get_host_cpu_features

from avsr_torch.hmm.kernels.cpu.launch import inlined
from avsr_torch.hmm.kernels.cpu.simd import (
    LANES,
    Pointer,
    Vector,
    any_lane,
    by_precision,
    full,
    load,
    maximum,
    multiply_add,
    power_of_two,
    store,
    where,
)
from avsr_torch.hmm.kernels.cpu.views import Route, load_tails

TILE = 4  # sequences that `multiply` serves with one reading of the weights
_HAS_AVX512 = "+avx512f" in get_host_cpu_features()

Four = tuple[Vector, Vector, Vector, Vector]


def count_weight_vectors(blocks: int, slots: int) -> int:
    """A route's memory holds wide weights, scaled ones, and each block's largest exponents and least safe sums."""
    return 3 * slots + 2 * blocks


@inlined
def _weight(route: Route, slot: int) -> Pointer:
    return route.weights + (2 * route.slots + slot) * LANES


@inlined
def top_weight(route: Route, block: int) -> Vector:
    return load(_weight(route, route.slots + block))


@inlined
def _plain(mantissa: Vector, exponent: Vector) -> Vector:
    """Return a wide number as a float, or 0 if a product of two such could underflow."""
    return where(exponent > by_precision(exponent, -62.0, -500.0), mantissa * power_of_two(exponent), 0.0)


@inlined
def _least_safe_sum(route: Route, block: int) -> Pointer:
    return _weight(route, route.slots + route.blocks + block)


@inlined
def is_safe(route: Route, sums: Pointer, block: int) -> bool:
    return not any_lane(load(_least_safe_sum(route, block)) > load(sums + block * LANES))


@inlined
def scale_weights(route: Route) -> None:
    for block in range(route.blocks):
        top = full(route.weights, -inf)
        for slot in range(route.starts[block], route.starts[block + 1]):
            top = maximum(load(route.weights + (2 * slot + 1) * LANES), top)
        store(_weight(route, route.slots + block), top)
        # A dropped term is under 4 times the limit in `_plain`; the floats have 24 and 53 bits.
        terms = route.starts[block + 1] - route.starts[block]
        least = by_precision(top, 2.0 ** (-60 + 24), 2.0 ** (-498 + 53)) * float(terms)
        store(_least_safe_sum(route, block), where(top > -inf, least, 0.0))
        for slot in range(route.starts[block], route.starts[block + 1]):
            weight = route.weights + 2 * slot * LANES
            store(_weight(route, slot), _plain(load(weight), load(weight + LANES) - top))


@inlined
def scale_row(route: Route, row: Pointer, top: Vector, plain: Pointer) -> None:
    width = route.blocks * LANES
    for at in range(0, width, LANES):
        store(plain + at, _plain(load(row + at), load(row + width + at) - top))


@inlined
def _add_slot(route: Route, plain: Pointer, diagonal: int, slot: int, total: Vector) -> Vector:
    return multiply_add(load_tails(plain, route, diagonal, slot), load(_weight(route, slot)), total)


@inlined
def _tile_tails(route: Route, plain: Pointer, stride: int, diagonal: int, slot: int) -> Four:
    return (
        load_tails(plain, route, diagonal, slot),
        load_tails(plain + stride, route, diagonal, slot),
        load_tails(plain + 2 * stride, route, diagonal, slot),
        load_tails(plain + 3 * stride, route, diagonal, slot),
    )


@inlined
def _add_for_tile(route: Route, tails: Four, slot: int, totals: Four) -> Four:
    weight = load(_weight(route, slot))
    return (
        multiply_add(tails[0], weight, totals[0]),
        multiply_add(tails[1], weight, totals[1]),
        multiply_add(tails[2], weight, totals[2]),
        multiply_add(tails[3], weight, totals[3]),
    )


@inlined
def _store_for_tile(sums: Pointer, stride: int, totals: Four) -> None:
    store(sums, totals[0])
    store(sums + stride, totals[1])
    store(sums + 2 * stride, totals[2])
    store(sums + 3 * stride, totals[3])


@inlined
def _multiply_block(
    route: Route, plain: Pointer, sums: Pointer, stride: int, members: int, block: int, diagonal: int
) -> None:
    # Several independent sums hide the latency of each addition.
    slot, end, out = route.starts[block], route.starts[block + 1], sums + block * LANES
    a = b = c = d = full(plain, 0.0)
    if members == 1:
        while slot + 4 <= end:
            a, b = _add_slot(route, plain, diagonal, slot, a), _add_slot(route, plain, diagonal, slot + 1, b)
            c, d = _add_slot(route, plain, diagonal, slot + 2, c), _add_slot(route, plain, diagonal, slot + 3, d)
            slot += 4
        for rest in range(slot, end):
            a = _add_slot(route, plain, diagonal, rest, a)
        store(out, (a + b) + (c + d))
        return
    even = odd = a, b, c, d
    while slot + 2 <= end:
        even = _add_for_tile(route, _tile_tails(route, plain, stride, diagonal, slot), slot, even)
        odd = _add_for_tile(route, _tile_tails(route, plain, stride, diagonal, slot + 1), slot + 1, odd)
        slot += 2
    if slot < end:
        even = _add_for_tile(route, _tile_tails(route, plain, stride, diagonal, slot), slot, even)
    _store_for_tile(out, stride, (even[0] + odd[0], even[1] + odd[1], even[2] + odd[2], even[3] + odd[3]))


@inlined
def _multiply_two_blocks(route: Route, plain: Pointer, sums: Pointer, stride: int, block: int) -> None:
    """Multiply two blocks that read the same tails, for a tile. That takes fewer loads than multiplications."""
    zero, broadcast = full(plain, 0.0), np.uint8(0)
    first = second = zero, zero, zero, zero
    start, end = route.starts[block], route.starts[block + 1]
    for slot in range(start, end):
        tails = _tile_tails(route, plain, stride, broadcast, slot)
        first, second = (
            _add_for_tile(route, tails, slot, first),
            _add_for_tile(route, tails, slot + end - start, second),
        )
    _store_for_tile(sums + block * LANES, stride, first)
    _store_for_tile(sums + (block + 1) * LANES, stride, second)


@inlined
def _multiply_four_blocks(route: Route, plain: Pointer, sums: Pointer, stride: int, block: int) -> None:
    """As `_multiply_two_blocks`, with enough independent sums to hide cache misses."""
    zero, broadcast = full(plain, 0.0), np.uint8(0)
    a = b = c = d = zero, zero, zero, zero
    start, size = route.starts[block], route.starts[1]
    for slot in range(start, start + size):
        tails = _tile_tails(route, plain, stride, broadcast, slot)
        a, b = _add_for_tile(route, tails, slot, a), _add_for_tile(route, tails, slot + size, b)
        c, d = _add_for_tile(route, tails, slot + 2 * size, c), _add_for_tile(route, tails, slot + 3 * size, d)
    _store_for_tile(sums + block * LANES, stride, a)
    _store_for_tile(sums + (block + 1) * LANES, stride, b)
    _store_for_tile(sums + (block + 2) * LANES, stride, c)
    _store_for_tile(sums + (block + 3) * LANES, stride, d)


@inlined
def multiply(route: Route, plain: Pointer, sums: Pointer, stride: int, members: int, reverse: bool) -> None:
    """Multiply the scaled rows of a tile, which lie `stride` apart with zeros on either side, by the scaled weights.

    Going through the blocks in `reverse` every other frame starts with the weights that are still in the cache.
    """
    paired = route.blocks // 2 * 2 if route.complete and members > 1 else 0
    fits_registers = _HAS_AVX512 and any_lane(by_precision(full(plain, 0.0), 1.0, 0.0) > 0.0)  # 16 sums of float32
    in_fours = paired // 4 * 4 if fits_registers else 0
    for block in range(0, in_fours, 4):
        _multiply_four_blocks(route, plain, sums, stride, in_fours - 4 - block if reverse else block)
    for block in range(in_fours, paired, 2):
        _multiply_two_blocks(route, plain, sums, stride, paired - 2 - (block - in_fours) if reverse else block)
    for turn in range(paired, route.blocks):
        block = route.blocks - 1 - (turn - paired) if reverse else turn
        if route.diagonal[block]:  # decided here, once, and not in the innermost loop
            _multiply_block(route, plain, sums, stride, members, block, np.uint8(1))
        else:
            _multiply_block(route, plain, sums, stride, members, block, np.uint8(0))


@inlined
def tally_arcs(route: Route, recent: Pointer, stride: int, frames: int, tallies: Pointer) -> None:
    """Add the arcs' counts over some frames, each of which has a row of factors and then a scaled row.

    An arc's count is the factor at its head (that state's posterior over its sum), times its weight and its tail.
    """
    for block in range(route.blocks):
        for slot in range(route.starts[block], route.starts[block + 1]):
            total, tally = full(recent, 0.0), tallies + slot * LANES
            for at in range(0, frames * stride, stride):
                tails = load_tails(recent + at + route.blocks * LANES, route, route.diagonal[block], slot)
                total = multiply_add(load(recent + at + block * LANES), tails, total)
            store(tally, multiply_add(total, load(_weight(route, slot)), load(tally)))
