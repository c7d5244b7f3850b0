"""One frame of the sum-product recursion, on rows of wide numbers. Backward is forward along a reversed route.

A row's *top* is the largest exponent among its states, in every lane. A *check* is a vector that starts at -inf and
has values added to it: it turns NaN if any is NaN or +inf.
"""

from math import inf

from avsr_torch.hmm.kernels.cpu import dense, wide
from avsr_torch.hmm.kernels.cpu.launch import inlined
from avsr_torch.hmm.kernels.cpu.simd import (
    LANES,
    Pointer,
    Vector,
    exponent_of,
    full,
    gather,
    lane_maximum,
    lane_sum,
    load,
    mantissa_of,
    maximum,
    minimum,
    prefetch_to_write,
    store,
    where,
)
from avsr_torch.hmm.kernels.cpu.views import Frames, Route, load_scores, load_states, load_tails, prefetch_scores


@inlined
def load_weights(route: Route, log_arcs: Pointer) -> Vector:
    """Store each slot's mantissas and then its exponents, and return the weights' check."""
    check = full(log_arcs, -inf)
    for at in range(0, route.slots * LANES, LANES):
        log_weight = gather(log_arcs, load(route.arcs + at), -inf)
        mantissa, exponent = wide.from_log(log_weight)
        store(route.weights + 2 * at, mantissa)
        store(route.weights + 2 * at + LANES, exponent)
        check = check + log_weight
    if route.dense:
        dense.scale_weights(route)
    return check


@inlined
def load_row(route: Route, log_values: Pointer, num_states: int, row: Pointer) -> tuple[Vector, Vector]:
    """Fill in a row's states from logs, and return its top and its check."""
    top, check = full(row, wide.LOWEST), full(row, -inf)
    for at in range(0, route.state_blocks * LANES, LANES):
        log_value = load_states(log_values, num_states, at)
        mantissa, exponent = wide.from_log(log_value)
        store(row + at, mantissa)
        store(row + route.blocks * LANES + at, exponent)
        top, check = maximum(exponent, top), check + log_value
    return lane_maximum(top), check


@inlined
def _term(route: Route, row: Pointer, block: int, slot: int) -> tuple[Vector, Vector]:
    """Return the weight of each of a slot's arcs, times its tail."""
    weight = route.weights + 2 * LANES * slot
    mantissa = load_tails(row, route, route.diagonal[block], slot) * load(weight)
    return mantissa, load_tails(row + route.blocks * LANES, route, route.diagonal[block], slot) + load(weight + LANES)


@inlined
def sum_terms(route: Route, row: Pointer, block: int) -> tuple[Vector, Vector]:
    mantissa, exponent = _term(route, row, block, route.starts[block])
    exponent = maximum(exponent, -inf)  # an unused lane may have read NaN
    for slot in range(route.starts[block] + 1, route.starts[block + 1]):
        term = _term(route, row, block, slot)
        mantissa, exponent = wide.add(mantissa, exponent, term[0], term[1])
    return mantissa, exponent


@inlined
def _enter_junctions(route: Route, row: Pointer) -> None:
    for block in range(route.state_blocks, route.blocks):
        mantissa, exponent = sum_terms(route, row, block)
        store(row + block * LANES, mantissa_of(mantissa))
        store(row + (route.blocks + block) * LANES, exponent + exponent_of(mantissa))


@inlined
def _enter_states(route: Route, left: Pointer, top: Vector, plain_sums: Pointer, block: int) -> tuple[Vector, Vector]:
    if route.dense and dense.is_safe(route, plain_sums, block):
        return load(plain_sums + block * LANES), top + dense.top_weight(route, block)
    return sum_terms(route, left, block)


@inlined
def _store_emitted(route: Route, scores: Vector, mantissa: Vector, exponent: Vector, block: Pointer) -> Vector:
    emission = wide.from_log(scores)
    mantissa = mantissa * emission[0]
    exponent = exponent + emission[1] + exponent_of(mantissa)
    store(block, mantissa_of(mantissa))
    store(block + route.blocks * LANES, exponent)
    return exponent


@inlined
def transition(route: Route, left: Pointer, top: Vector, right: Pointer, plain_sums: Pointer) -> None:
    """Fill in the junctions of `left`, whose top is given, and then the states of `right`.

    A dense route comes with the result of `dense.multiply`, which is used wherever it is safe.
    """
    _enter_junctions(route, left)
    for block in range(route.state_blocks):
        mantissa, exponent = _enter_states(route, left, top, plain_sums, block)
        store(right + block * LANES, mantissa)
        store(right + (route.blocks + block) * LANES, exponent)


@inlined
def emit(route: Route, frames: Frames, t: int, row: Pointer, shift: Vector, check: Vector) -> tuple[Vector, Vector]:
    """Multiply a row's states by frame t's emissions and by `2 ** -shift`. Return its top and the check."""
    top = full(row, wide.LOWEST)
    for at in range(0, route.state_blocks * LANES, LANES):
        scores, exponent = load_scores(frames, t, at), load(row + route.blocks * LANES + at) - shift
        top, check = maximum(_store_emitted(route, scores, load(row + at), exponent, row + at), top), check + scores
    return lane_maximum(top), check


@inlined
def advance(
    route: Route,
    frames: Frames,
    t: int,
    left: Pointer,
    shift: Vector,
    right: Pointer,
    upcoming: Pointer,
    plain_sums: Pointer,
    check: Vector,
) -> tuple[Vector, Vector]:
    """Do `transition` and `emit` in one pass, shifting by the top of `left`. `upcoming` is a row soon to be written."""
    _enter_junctions(route, left)
    top = full(right, wide.LOWEST)
    for block in range(route.state_blocks):
        prefetch_scores(frames, t + 3, block * LANES)
        prefetch_to_write(upcoming + block * LANES)
        prefetch_to_write(upcoming + (route.blocks + block) * LANES)
        scores = load_scores(frames, t, block * LANES)
        mantissa, exponent = _enter_states(route, left, shift, plain_sums, block)
        exponent = _store_emitted(route, scores, mantissa, exponent - shift, right + block * LANES)
        top, check = maximum(exponent, top), check + scores
    return lane_maximum(top), check


@inlined
def overlap(route: Route, alpha: Pointer, beta: Pointer, later: Pointer, products: Pointer) -> tuple[Vector, Vector]:
    """Return the sum over states of alpha times beta, as a wide number, and write each node's product on its scale.

    The junctions' betas are in the row of the `later` frame.
    """
    width, top, total = route.blocks * LANES, full(alpha, -inf), full(alpha, 0.0)
    for at in range(0, route.state_blocks * LANES, LANES):
        top = maximum(load(alpha + width + at) + load(beta + width + at), top)
    top = lane_maximum(top)
    for at in range(0, route.state_blocks * LANES, LANES):
        exponent = load(alpha + width + at) + load(beta + width + at) - top
        product = wide.to_float(load(alpha + at) * load(beta + at), exponent)
        store(products + at, product)
        total = total + product
    for at in range(route.state_blocks * LANES, width, LANES):
        # Only the rounding of exponents beyond 2 ** 24 can reach the limit.
        exponent = minimum(full(top, 40.0), load(alpha + width + at) + load(later + width + at) - top)
        store(products + at, wide.to_float(load(alpha + at) * load(later + at), exponent))
    return lane_sum(total), top


@inlined
def sums_of(route: Route, left: Pointer, right: Pointer, block: int) -> tuple[Vector, Vector]:
    """Return one over the mantissa, and the exponent, of what `transition` summed for a block."""
    sums = (right if block < route.state_blocks else left) + block * LANES
    exponent = load(sums + route.blocks * LANES)
    return where(exponent > -inf, full(sums, 1.0) / load(sums), 0.0), exponent


@inlined
def share_of(route: Route, left: Pointer, block: int, slot: int, exponent_of_sum: Vector) -> Vector:
    """Return a slot's terms on the scale of their block's sums."""
    mantissa, exponent = _term(route, left, block, slot)
    return wide.to_float(mantissa, exponent - exponent_of_sum)
