"""The expectation semiring: forward-backward again, with the expected value of the path on either side of each node.

A node's *past* is the expected value of the path up to and including it, and its *future* that of the rest.
"""

from math import isfinite
from typing import NamedTuple

import numpy as np

from avsr_torch.hmm.kernels.cpu import steps
from avsr_torch.hmm.kernels.cpu.backward import Results, beta_at, fill_unswept, move_tallies
from avsr_torch.hmm.kernels.cpu.launch import allocate_vectors, inlined, kernel
from avsr_torch.hmm.kernels.cpu.plan import Plan
from avsr_torch.hmm.kernels.cpu.simd import (
    LANES,
    Pointer,
    Vector,
    full,
    gather,
    lane_sum,
    load,
    row_of,
    store,
    where,
)
from avsr_torch.hmm.kernels.cpu.sweep import alpha_at, multiply_tile, prepare_transition, sweep_forward
from avsr_torch.hmm.kernels.cpu.views import (
    Batch,
    Route,
    Tile,
    frames_of,
    load_states,
    load_tails,
    next_tile,
    route_of,
    store_states,
)
from avsr_torch.hmm.kernels.cpu.workspace import Workspace, scratch_of


class Values(NamedTuple):
    """What paths collect, and each worker's memory for it."""

    of_states: np.ndarray  # [B, T, S]
    of_arcs: np.ndarray  # [B, A]
    of_slots: np.ndarray  # `of_arcs` in the order of a route's slots
    pasts: np.ndarray  # a row for each frame
    futures: np.ndarray  # two rows that take turns


def make_values(of_states: np.ndarray, of_arcs: np.ndarray, workers: int, ahead: Plan, back: Plan) -> Values:
    counts = max(ahead.slots, back.slots), of_states.shape[1] * ahead.blocks, 2 * ahead.blocks
    return Values(of_states, of_arcs, *(allocate_vectors(workers, count, of_states.dtype) for count in counts))


@inlined
def _weigh(probability: Vector, value: Vector) -> Vector:
    """Multiply, except that whatever can't happen has no value, not even NaN."""
    return where(probability > 0.0, probability * value, 0.0)


@inlined
def _order_by_slot(route: Route, of_arcs: Pointer, of_slots: Pointer) -> None:
    for at in range(0, route.slots * LANES, LANES):
        store(of_slots + at, gather(of_arcs, load(route.arcs + at), 0.0))


@inlined
def _carry(route: Route, row: Pointer, of_slots: Pointer, left: Pointer, right: Pointer) -> None:
    """Average the values along the arcs from a row, as `transition` sums them: into `left`, and then into `right`."""
    for turn in range(route.blocks):
        block = (route.state_blocks + turn) % route.blocks  # junctions first
        mantissa, exponent = steps.sum_terms(route, row, block)
        total = full(row, 0.0)
        for slot in range(route.starts[block], route.starts[block + 1]):
            value = load_tails(left, route, route.diagonal[block], slot) + load(of_slots + slot * LANES)
            total = total + _weigh(steps.share_of(route, row, block, slot, exponent), value)
        store((right if block < route.state_blocks else left) + block * LANES, total / mantissa)


@inlined
def _collect(route: Route, values: Values, sequence: int, t: int, row: Pointer) -> None:
    num_states = values.of_states.shape[2]
    for at in range(0, route.state_blocks * LANES, LANES):
        own = load_states(row_of(values.of_states, sequence) + t * num_states, num_states, at)
        store(row + at, load(row + at) + own)


@inlined
def _clear(route: Route, row: Pointer) -> None:
    for at in range(0, route.blocks * LANES, LANES):
        store(row + at, full(row, 0.0))


@inlined
def _sweep_pasts(tile: Tile, route: Route, workspace: Workspace, values: Values, worker: int) -> None:
    sequence, scratch, of_slots = (
        tile.sequences[0],
        scratch_of(workspace, worker, 0, route),
        row_of(values.of_slots, worker),
    )
    _order_by_slot(route, row_of(values.of_arcs, sequence), of_slots)
    past = row_of(values.pasts, worker)
    _clear(route, past)
    for t in range(tile.lengths[0]):
        if t > 0:
            _carry(route, alpha_at(workspace, scratch, route, t - 1), of_slots, past, past + route.blocks * LANES)
            past = past + route.blocks * LANES
        _collect(route, values, sequence, t, past)


@inlined
def _sweep_futures(
    batch: Batch, tile: Tile, route: Route, workspace: Workspace, values: Values, worker: int, results: Results
) -> None:
    sequence, scratch, of_slots = (
        tile.sequences[0],
        scratch_of(workspace, worker, 0, route),
        row_of(values.of_slots, worker),
    )
    _order_by_slot(route, row_of(values.of_arcs, sequence), of_slots)
    num_states, width = batch.log_initial.shape[1], route.blocks * LANES
    future, later_future, shift = (
        row_of(values.futures, worker),
        row_of(values.futures, worker) + width,
        load(scratch.top),
    )
    _clear(route, future)
    for step in range(tile.lengths[0]):
        t, beta, later = tile.lengths[0] - 1 - step, beta_at(scratch, route, step), beta_at(scratch, route, step - 1)
        if step > 0:
            future, later_future = later_future, future
            multiply_tile(route, workspace, worker, tile.size, step)
            steps.transition(route, later, shift, beta, scratch.plain_sums)
            _carry(route, later, of_slots, later_future, future)
        total, _ = steps.overlap(route, alpha_at(workspace, scratch, route, t), beta, later, scratch.products)

        past, mean = row_of(values.pasts, worker) + t * width, full(total, 0.0)
        for at in range(0, route.state_blocks * LANES, LANES):
            mean = mean + _weigh(load(scratch.products + at), load(past + at) + load(future + at))
        mean = lane_sum(mean) / total
        for at in range(0, route.state_blocks * LANES, LANES):
            covariance = _weigh(load(scratch.products + at) / total, load(past + at) + load(future + at) - mean)
            store_states(row_of(results.of_states, sequence) + t * num_states, num_states, at, covariance)

        for block in range(route.blocks if step > 0 else 0):
            reciprocal, exponent = steps.sums_of(route, later, beta, block)
            factor, before = (
                load(scratch.products + block * LANES) / total * reciprocal,
                load(past + block * LANES) - mean,
            )
            for slot in range(route.starts[block], route.starts[block + 1]):
                value = (
                    before
                    + load(of_slots + slot * LANES)
                    + load_tails(later_future, route, route.diagonal[block], slot)
                )
                taken, tally = (
                    factor * steps.share_of(route, later, block, slot, exponent),
                    scratch.tallies + slot * LANES,
                )
                store(tally, load(tally) + _weigh(taken, value))

        shift = steps.emit(route, frames_of(batch, sequence), t, beta, shift if step else full(total, 0.0), total)[0]
        prepare_transition(route, scratch, beta, shift)
        shift = load(scratch.top)
        _collect(route, values, sequence, t, future)
    move_tallies(route, scratch.tallies, row_of(results.of_arcs, sequence))


@kernel
def covariances(
    worker: int,
    tickets: np.ndarray,
    batch: Batch,
    forward_plan: Plan,
    backward_plan: Plan,
    workspace: Workspace,
    values: Values,
    results: Results,
) -> None:
    tile = next_tile(batch, tickets, worker, 1)
    while tile.size > 0:
        sequence, length = tile.sequences[0], tile.lengths[0]
        ahead = route_of(forward_plan, sequence, row_of(workspace.forward_weights, worker))
        back = route_of(backward_plan, sequence, row_of(workspace.backward_weights, worker))
        steps.load_weights(back, row_of(batch.log_arcs, sequence))
        check = steps.load_weights(ahead, row_of(batch.log_arcs, sequence))
        sweep_forward(batch, tile, ahead, check, workspace, worker, results.log_totals, results.unfiltered)
        if isfinite(results.log_totals[sequence]):
            _sweep_pasts(tile, ahead, workspace, values, worker)
            _sweep_futures(batch, tile, back, workspace, values, worker, results)
        fill_unswept(sequence, length, back, results)
        tile = next_tile(batch, tickets, worker, 1)
