"""The forward and forward-backward kernels."""

from math import inf, isfinite, isnan, log, nan
from typing import NamedTuple

import numpy as np

from avsr_torch.hmm.kernels.cpu.launch import inlined, kernel
from avsr_torch.hmm.kernels.cpu.plan import Plan
from avsr_torch.hmm.kernels.cpu.simd import (
    LANES,
    Pointer,
    Vector,
    exponent_of,
    first_lane,
    full,
    lane_sum,
    load,
    mantissa_of,
    multiply_add,
    row_of,
    store,
    take_ticket,
)
from avsr_torch.hmm.kernels.cpu.steps import (
    emit,
    junction_products,
    load_row,
    load_weights,
    overlap,
    share_of,
    sums_of,
    transition,
)
from avsr_torch.hmm.kernels.cpu.views import Batch, Frames, Route, fill, frames_of, route_of, store_states
from avsr_torch.hmm.kernels.cpu.wide import LOG_2, or_zero, to_float, to_log

# Counts move to float64 after this many frames, before float32 would start to drop small ones.
_FRAMES_PER_TALLY = 256


class Room(NamedTuple):
    """Working memory: one entry for each worker, with a block's margin before and after."""

    alphas: np.ndarray  # rows of wide numbers: one for each frame, or two that take turns
    betas: np.ndarray  # two such rows
    products: np.ndarray  # a row of floats
    plain: np.ndarray  # a row of floats and a block's margin, all zeros at first
    forward_weights: np.ndarray
    backward_weights: np.ndarray
    tallies: np.ndarray  # a vector for each backward slot, all zeros at first


@inlined
def _store_filtered(route: Route, alpha: Pointer, top: Vector, num_states: int, log_filtered: Pointer) -> None:
    width, total = route.blocks * LANES, full(top, 0.0)
    for at in range(0, route.state_blocks * LANES, LANES):
        total = total + to_float(load(alpha + at), load(alpha + width + at) - top)
    total = lane_sum(total)
    log_total = to_log(mantissa_of(total), exponent_of(total))
    for at in range(0, route.state_blocks * LANES, LANES):
        store_states(log_filtered, num_states, at, to_log(load(alpha + at), load(alpha + width + at) - top) - log_total)


@inlined
def sweep_forward(
    batch: Batch, sequence: int, route: Route, check: Vector, room: Room, worker: int, log_filtered: np.ndarray
) -> float:
    """Return a sequence's log-likelihood. Leave its alphas in the room, and its final weights in the first beta."""
    frames, length = frames_of(batch, sequence), batch.lengths[sequence]
    if length == 0:
        return 0.0
    alphas, beta, plain = row_of(room.alphas, worker), row_of(room.betas, worker), row_of(room.plain, worker)
    stride = 2 * route.blocks * LANES
    turns = -1 if room.alphas.shape[1] >= length * stride else 1  # a mask on the frame's number
    resumed = batch.resumed[sequence % len(batch.resumed)]
    row = beta if resumed else alphas
    top, initial_check = load_row(route, row_of(batch.log_initial, sequence), frames.num_states, row)
    check, exponent = check + initial_check, 0.0
    for t in range(length):
        if t > 0 or resumed:
            left, row = row, alphas + (t & turns) * stride
            transition(route, left, top, row, plain)
        exponent += first_lane(top)
        top, check = emit(route, frames, t, row, top, check)
        if log_filtered.shape[1]:
            _store_filtered(route, row, top, frames.num_states, row_of(log_filtered, sequence) + t * frames.num_states)
    check = check + load_row(route, row_of(batch.log_final, sequence), frames.num_states, beta)[1]
    total, top = overlap(route, row, beta, row_of(room.products, worker))
    if isnan(first_lane(lane_sum(check))):
        return nan
    return log(np.float64(first_lane(total))) + (exponent + first_lane(top)) * LOG_2


@kernel
def forward(
    worker: int,
    tickets: np.ndarray,
    batch: Batch,
    plan: Plan,
    room: Room,
    log_totals: np.ndarray,
    log_filtered: np.ndarray,
) -> None:
    check, loaded = full(row_of(batch.scores, 0), -inf), False
    while True:
        sequence = take_ticket(tickets)
        if sequence >= len(batch.lengths):
            return
        route = route_of(plan, sequence, row_of(room.forward_weights, worker))
        if not loaded:
            check, loaded = load_weights(route, row_of(batch.log_arcs, sequence)), batch.shared
        log_totals[sequence] = sweep_forward(batch, sequence, route, check, room, worker, log_filtered)
        _, kept, num_states = log_filtered.shape
        length = min(batch.lengths[sequence], kept)
        if isnan(log_totals[sequence]):
            fill(row_of(log_filtered, sequence), length * num_states, nan)
        fill(row_of(log_filtered, sequence) + length * num_states, (kept - length) * num_states, -inf)


@inlined
def _tally_arcs(
    route: Route, right: Pointer, left: Pointer, products: Pointer, scale: Vector, tallies: Pointer
) -> None:
    """Divide each node's posterior among the arcs that leave it, as they contributed to its beta."""
    for block in range(route.blocks):
        reciprocal, exponent = sums_of(route, right, left, block)
        factor = load(products + block * LANES) * scale * reciprocal
        for slot in range(route.starts[block], route.starts[block + 1]):
            tally = tallies + slot * LANES
            store(tally, multiply_add(share_of(route, right, block, slot, exponent), factor, load(tally)))


@inlined
def move_tallies(route: Route, tallies: Pointer, counts: Pointer) -> None:
    for lane in range(route.slots * LANES):
        if route.arcs[lane] >= 0:
            counts[route.arcs[lane]] += tallies[lane]
        tallies[lane] = 0


@inlined
def _sweep_backward(
    frames: Frames,
    length: int,
    route: Route,
    room: Room,
    worker: int,
    posteriors: Pointer,
    counts: Pointer,
    count: bool,
) -> None:
    stride = 2 * route.blocks * LANES
    products, tallies = row_of(room.products, worker), row_of(room.tallies, worker)
    beta, later = row_of(room.betas, worker), row_of(room.betas, worker) + stride
    shift = full(beta, 0.0)
    for t in range(length - 1, -1, -1):
        alpha = row_of(room.alphas, worker) + t * stride
        total, top = overlap(route, alpha, beta, products)
        scale = full(total, 1.0) / total
        for at in range(0, route.state_blocks * LANES, LANES):
            store_states(posteriors + t * frames.num_states, frames.num_states, at, load(products + at) * scale)
        if count and t < length - 1:
            junction_products(route, alpha, later, top, products)
            _tally_arcs(route, later, beta, products, scale, tallies)
            if t % _FRAMES_PER_TALLY == 0:
                move_tallies(route, tallies, counts)
        if t > 0:
            shift = emit(route, frames, t, beta, shift, shift)[0]
            beta, later = later, beta
            transition(route, later, shift, beta, row_of(room.plain, worker))


@inlined
def fill_unswept(
    log_total: float, length: int, route: Route, of_states: np.ndarray, of_arcs: np.ndarray, sequence: int
) -> None:
    """Write what no backward sweep will: the frames past the length, and all of a sequence that has no finite total."""
    _, frames, num_states = of_states.shape
    fill(row_of(of_states, sequence) + length * num_states, (frames - length) * num_states, 0.0)
    if not isfinite(log_total):
        fill(row_of(of_states, sequence), length * num_states, nan if isnan(log_total) else 0.0)
    if isnan(log_total) and of_arcs.shape[1]:
        for lane in range(route.slots * LANES):
            if route.arcs[lane] >= 0:
                row_of(of_arcs, sequence)[route.arcs[lane]] = nan


@kernel
def forward_backward(
    worker: int,
    tickets: np.ndarray,
    batch: Batch,
    forward_plan: Plan,
    backward_plan: Plan,
    room: Room,
    log_totals: np.ndarray,
    unfiltered: np.ndarray,
    posteriors: np.ndarray,
    counts: np.ndarray,
) -> None:
    check, loaded = full(row_of(batch.scores, 0), -inf), False
    while True:
        sequence = take_ticket(tickets)
        if sequence >= len(batch.lengths):
            return
        ahead = route_of(forward_plan, sequence, row_of(room.forward_weights, worker))
        back = route_of(backward_plan, sequence, row_of(room.backward_weights, worker))
        if not loaded:
            for route in ahead, back:
                check, loaded = load_weights(route, row_of(batch.log_arcs, sequence)), batch.shared
        log_totals[sequence] = sweep_forward(batch, sequence, ahead, check, room, worker, unfiltered)
        length = batch.lengths[sequence]
        if isfinite(log_totals[sequence]):
            outputs = row_of(posteriors, sequence), row_of(counts, sequence), counts.shape[1] > 0
            _sweep_backward(frames_of(batch, sequence), length, back, room, worker, outputs[0], outputs[1], outputs[2])
        fill_unswept(log_totals[sequence], length, back, posteriors, counts, sequence)
