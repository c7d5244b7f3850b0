"""A shortcut for graphs with many arcs a state: one multiply-add an arc, on plain floats.

A row is scaled by its top and a state's weights by their largest, and whatever is then tiny is dropped. That can lose
the only path that matters, so each block's sums are tested afterwards, and redone on wide numbers unless all that
can have been dropped is below their rounding error.
"""

from math import inf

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

TEAM = 4  # sequences that `multiply` serves with one reading of the weights

Four = tuple[Vector, Vector, Vector, Vector]


def count_weight_vectors(blocks: int, slots: int) -> int:
    """A route's room holds its wide weights, then the scaled ones, then each block's largest exponents."""
    return 3 * slots + blocks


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
def is_safe(route: Route, sums: Pointer, block: int) -> bool:
    # A dropped term is under 4 times the limit in `_plain`; the floats have 24 and 53 bits.
    total, terms = load(sums + block * LANES), route.starts[block + 1] - route.starts[block]
    least = by_precision(total, 2.0 ** (-60 + 24), 2.0 ** (-498 + 53)) * float(terms)
    return not any_lane(where(top_weight(route, block) > -inf, least, 0.0) > total)


@inlined
def scale_weights(route: Route) -> None:
    for block in range(route.blocks):
        top = full(route.weights, -inf)
        for slot in range(route.starts[block], route.starts[block + 1]):
            top = maximum(load(route.weights + (2 * slot + 1) * LANES), top)
        store(_weight(route, route.slots + block), top)
        for slot in range(route.starts[block], route.starts[block + 1]):
            weight = route.weights + 2 * slot * LANES
            store(_weight(route, slot), _plain(load(weight), load(weight + LANES) - top))


@inlined
def scale_row(route: Route, row: Pointer, top: Vector, plain: Pointer) -> None:
    width = route.blocks * LANES
    for at in range(0, width, LANES):
        store(plain + at, _plain(load(row + at), load(row + width + at) - top))


@inlined
def _add_slot(route: Route, plain: Pointer, block: int, slot: int, total: Vector) -> Vector:
    return multiply_add(load_tails(plain, route, block, slot), load(_weight(route, slot)), total)


@inlined
def _add_slot_for_team(route: Route, plain: Pointer, stride: int, block: int, slot: int, totals: Four) -> Four:
    return (
        _add_slot(route, plain, block, slot, totals[0]),
        _add_slot(route, plain + stride, block, slot, totals[1]),
        _add_slot(route, plain + 2 * stride, block, slot, totals[2]),
        _add_slot(route, plain + 3 * stride, block, slot, totals[3]),
    )


@inlined
def multiply(route: Route, plain: Pointer, sums: Pointer, stride: int, members: int, reverse: bool) -> None:
    """Multiply the scaled rows of a team, which lie `stride` apart with zeros on either side, by the scaled weights.

    Going through the blocks in `reverse` every other frame starts with the weights that are still in the cache.
    Several sums are kept going at once, since each addition waits for the one before.
    """
    zero = full(plain, 0.0)
    for turn in range(route.blocks):
        block = route.blocks - 1 - turn if reverse else turn
        slot, end, out = route.starts[block], route.starts[block + 1], sums + block * LANES
        a = b = c = d = zero
        even = odd = a, b, c, d
        if members == 1:
            while slot + 4 <= end:
                a, b = _add_slot(route, plain, block, slot, a), _add_slot(route, plain, block, slot + 1, b)
                c, d = _add_slot(route, plain, block, slot + 2, c), _add_slot(route, plain, block, slot + 3, d)
                slot += 4
            for rest in range(slot, end):
                a = _add_slot(route, plain, block, rest, a)
            store(out, (a + b) + (c + d))
        else:
            while slot + 2 <= end:
                even = _add_slot_for_team(route, plain, stride, block, slot, even)
                odd = _add_slot_for_team(route, plain, stride, block, slot + 1, odd)
                slot += 2
            if slot < end:
                even = _add_slot_for_team(route, plain, stride, block, slot, even)
            store(out, even[0] + odd[0])
            store(out + stride, even[1] + odd[1])
            store(out + 2 * stride, even[2] + odd[2])
            store(out + 3 * stride, even[3] + odd[3])


@inlined
def tally_arcs(route: Route, recent: Pointer, stride: int, frames: int, tallies: Pointer) -> None:
    """Add the arcs' counts over some frames, each of which has a row of factors and then a scaled row.

    An arc's count is the factor at its head (that state's posterior over its sum), times its weight and its tail.
    """
    for block in range(route.blocks):
        for slot in range(route.starts[block], route.starts[block + 1]):
            total, tally = full(recent, 0.0), tallies + slot * LANES
            for at in range(0, frames * stride, stride):
                tails = load_tails(recent + at + route.blocks * LANES, route, block, slot)
                total = multiply_add(load(recent + at + block * LANES), tails, total)
            store(tally, multiply_add(total, load(_weight(route, slot)), load(tally)))
