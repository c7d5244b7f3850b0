"""One frame of the sum-product recursion, on rows of wide numbers. Backward is forward along a reversed route.

A *check* is a vector that starts at -inf and has values added to it. It turns NaN if any is NaN or +inf.
"""

from math import inf

from avsr_torch.hmm.kernels.cpu.launch import inlined
from avsr_torch.hmm.kernels.cpu.simd import (
    LANES,
    Pointer,
    Vector,
    any_lane,
    by_precision,
    exponent_of,
    full,
    gather,
    lane_maximum,
    lane_sum,
    load,
    mantissa_of,
    maximum,
    minimum,
    multiply_add,
    power_of_two,
    store,
    where,
)
from avsr_torch.hmm.kernels.cpu.views import Frames, Route, load_scores, load_states, load_tails
from avsr_torch.hmm.kernels.cpu.wide import from_log, or_zero, to_float

# A route's weights are vectors: for each slot a mantissa, then for each an exponent, then for each a plain float scaled
# by the largest exponent in its lane, and last for each block those largest exponents.
VECTORS_PER_SLOT = 3

# From this many slots a block, a product of plain floats is worth trying first.
_DENSE = 6


@inlined
def _is_dense(route: Route) -> bool:
    return route.slots >= _DENSE * route.blocks and route.blocks == route.state_blocks


@inlined
def _weight(route: Route, kind: int, slot: int) -> Pointer:
    return route.weights + (kind * route.slots + slot) * LANES


@inlined
def _flushed(mantissa: Vector, exponent: Vector) -> Vector:
    """Return a plain float, or 0 if a product of two such could underflow."""
    return where(exponent > by_precision(exponent, -62.0, -500.0), mantissa * power_of_two(exponent), 0.0)


@inlined
def load_weights(route: Route, log_arcs: Pointer) -> Vector:
    """Fill in the route's weights, and return their check."""
    check = full(log_arcs, -inf)
    for block in range(route.blocks):
        top = full(log_arcs, -inf)
        for slot in range(route.starts[block], route.starts[block + 1]):
            log_weight = gather(log_arcs, load(route.arcs + slot * LANES), -inf)
            mantissa, exponent = from_log(log_weight)
            store(_weight(route, 0, slot), mantissa)
            store(_weight(route, 1, slot), exponent)
            check, top = check + log_weight, maximum(exponent, top)
        if _is_dense(route):
            store(_weight(route, 3, block), top)
            for slot in range(route.starts[block], route.starts[block + 1]):
                scaled = _flushed(load(_weight(route, 0, slot)), load(_weight(route, 1, slot)) - top)
                store(_weight(route, 2, slot), scaled)
    return check


@inlined
def load_row(route: Route, log_values: Pointer, num_states: int, row: Pointer) -> tuple[Vector, Vector]:
    """Fill in a row's states from logs. Return its top, the largest exponent in every lane, and its check."""
    top = check = full(row, -inf)
    for at in range(0, route.state_blocks * LANES, LANES):
        log_value = load_states(log_values, num_states, at)
        mantissa, exponent = from_log(log_value)
        store(row + at, mantissa)
        store(row + route.blocks * LANES + at, exponent)
        top, check = maximum(exponent, top), check + log_value
    return or_zero(lane_maximum(top)), check


@inlined
def _term(route: Route, row: Pointer, block: int, slot: int) -> tuple[Vector, Vector]:
    """Return each of a slot's arcs' weight times its tail."""
    mantissa = load_tails(row, route, block, slot) * load(_weight(route, 0, slot))
    return mantissa, load_tails(row + route.blocks * LANES, route, block, slot) + load(_weight(route, 1, slot))


@inlined
def _exact_sum(route: Route, row: Pointer, block: int) -> tuple[Vector, Vector]:
    top, total = full(row, -inf), full(row, 0.0)
    for slot in range(route.starts[block], route.starts[block + 1]):
        top = maximum(_term(route, row, block, slot)[1], top)
    for slot in range(route.starts[block], route.starts[block + 1]):
        mantissa, exponent = _term(route, row, block, slot)
        total = total + to_float(mantissa, exponent - top)
    return total, top


@inlined
def _plain_sum(route: Route, plain: Pointer, block: int) -> Vector:
    # Four sums at once, since each addition waits for the one before.
    a = b = c = d = full(plain, 0.0)
    slot, end = route.starts[block] + 0, route.starts[block + 1]
    while slot + 4 <= end:
        a = multiply_add(load_tails(plain, route, block, slot), load(_weight(route, 2, slot)), a)
        b = multiply_add(load_tails(plain, route, block, slot + 1), load(_weight(route, 2, slot + 1)), b)
        c = multiply_add(load_tails(plain, route, block, slot + 2), load(_weight(route, 2, slot + 2)), c)
        d = multiply_add(load_tails(plain, route, block, slot + 3), load(_weight(route, 2, slot + 3)), d)
        slot += 4
    while slot < end:
        a = multiply_add(load_tails(plain, route, block, slot), load(_weight(route, 2, slot)), a)
        slot += 1
    return (a + b) + (c + d)


@inlined
def _is_safe(total: Vector, top_weight: Vector, num_terms: int) -> bool:
    """Say whether all that `_flushed` can have dropped from a plain sum is below its rounding error, in every lane."""
    least = by_precision(total, 2.0 ** (-60 + 24), 2.0 ** (-498 + 53)) * float(num_terms)
    return not any_lane(where(top_weight > -inf, least, 0.0) > total)


@inlined
def transition(route: Route, left: Pointer, top: Vector, right: Pointer, plain: Pointer) -> None:
    """Fill in the junctions of `left`, whose states' top is given, and then the states of `right`.

    `plain` is a row to work in, with zeros for a block on either side.
    """
    width, dense = route.blocks * LANES, _is_dense(route)
    for block in range(route.state_blocks, route.blocks):
        total, exponent = _exact_sum(route, left, block)
        store(left + block * LANES, mantissa_of(total))
        store(left + width + block * LANES, exponent + exponent_of(total))
    if dense:
        for at in range(0, width, LANES):
            store(plain + at, _flushed(load(left + at), load(left + width + at) - top))
    for block in range(route.state_blocks):
        if dense:
            total, top_weight = _plain_sum(route, plain, block), load(_weight(route, 3, block))
            if _is_safe(total, top_weight, route.starts[block + 1] - route.starts[block]):
                store(right + block * LANES, total)
                store(right + width + block * LANES, top + top_weight)
                continue
        total, exponent = _exact_sum(route, left, block)
        store(right + block * LANES, total)
        store(right + width + block * LANES, exponent)


@inlined
def emit(route: Route, frames: Frames, t: int, row: Pointer, shift: Vector, check: Vector) -> tuple[Vector, Vector]:
    """Multiply a row's states by frame t's emissions and by `2 ** -shift`. Return its top and the check."""
    width, top = route.blocks * LANES, full(row, -inf)
    for at in range(0, route.state_blocks * LANES, LANES):
        scores = load_scores(frames, t, at)
        mantissa, exponent = from_log(scores)
        mantissa = mantissa * load(row + at)
        exponent = (load(row + width + at) - shift) + exponent + exponent_of(mantissa)
        store(row + at, mantissa_of(mantissa))
        store(row + width + at, exponent)
        top, check = maximum(exponent, top), check + scores
    return or_zero(lane_maximum(top)), check


@inlined
def overlap(route: Route, alpha: Pointer, beta: Pointer, products: Pointer) -> tuple[Vector, Vector]:
    """Return the sum over states of two rows' products, as a wide number, and write them on its scale."""
    width, top, total = route.blocks * LANES, full(alpha, -inf), full(alpha, 0.0)
    for at in range(0, route.state_blocks * LANES, LANES):
        top = maximum(load(alpha + width + at) + load(beta + width + at), top)
    top = lane_maximum(top)
    for at in range(0, route.state_blocks * LANES, LANES):
        product = to_float(load(alpha + at) * load(beta + at), load(alpha + width + at) + load(beta + width + at) - top)
        store(products + at, product)
        total = total + product
    return lane_sum(total), top


@inlined
def junction_products(route: Route, alpha: Pointer, beta: Pointer, top: Vector, products: Pointer) -> None:
    """Do for junctions what `overlap` did for states. `beta` is the row on the far side of the frame boundary."""
    width = route.blocks * LANES
    for at in range(route.state_blocks * LANES, width, LANES):
        # Only the rounding of exponents beyond 2 ** 24 can reach the limit.
        exponent = minimum(full(top, 40.0), load(alpha + width + at) + load(beta + width + at) - top)
        store(products + at, to_float(load(alpha + at) * load(beta + at), exponent))


@inlined
def sums_of(route: Route, left: Pointer, right: Pointer, block: int) -> tuple[Vector, Vector]:
    """Return one over the mantissa, and the exponent, of what `transition` summed for a block."""
    sums = (right if block < route.state_blocks else left) + block * LANES
    return where(load(sums) > 0.0, full(sums, 1.0) / load(sums), 0.0), load(sums + route.blocks * LANES)


@inlined
def share_of(route: Route, left: Pointer, block: int, slot: int, exponent_of_sum: Vector) -> Vector:
    """Return a slot's terms on the scale of their block's sums."""
    mantissa, exponent = _term(route, left, block, slot)
    return to_float(mantissa, exponent - exponent_of_sum)
