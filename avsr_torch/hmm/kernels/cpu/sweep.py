"""The forward sweep, and the kernel that runs it alone."""

from math import inf, isnan, log, nan

import numpy as np

from avsr_torch.hmm.kernels.cpu import dense, steps, wide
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
    row_of,
    store,
)
from avsr_torch.hmm.kernels.cpu.views import (
    FAR,
    Batch,
    Route,
    Tile,
    fill,
    frames_of,
    lower,
    next_tile,
    route_of,
    store_states,
)
from avsr_torch.hmm.kernels.cpu.workspace import Scratch, Workspace, scratch_of


@inlined
def alpha_at(workspace: Workspace, scratch: Scratch, route: Route, t: int) -> Pointer:
    return scratch.alphas + (t & workspace.turns) * 2 * route.blocks * LANES


@inlined
def prepare_transition(route: Route, scratch: Scratch, row: Pointer, top: Vector) -> float:
    """Store in scratch what the transition from this row will need. Return by how much its exponents were lowered."""
    lowered = 0.0
    if abs(first_lane(top)) > FAR:
        lower(route, row + route.blocks * LANES, top)
        lowered, top = first_lane(top), full(top, 0.0)
    store(scratch.top, top)
    if route.dense:
        dense.scale_row(route, row, top, scratch.plain)
    return lowered


@inlined
def multiply_tile(route: Route, workspace: Workspace, worker: int, members: int, step: int) -> None:
    if route.dense:
        scratch = scratch_of(workspace, worker, np.int64(0), route)
        dense.multiply(route, scratch.plain, scratch.plain_sums, workspace.scratch_size, members, step % 2 == 1)


@inlined
def _store_filtered(route: Route, alpha: Pointer, top: Vector, num_states: int, log_filtered: Pointer) -> None:
    width, total = route.blocks * LANES, full(top, 0.0)
    for at in range(0, route.state_blocks * LANES, LANES):
        total = total + wide.to_float(load(alpha + at), load(alpha + width + at) - top)
    total = lane_sum(total)
    log_total = wide.to_log(mantissa_of(total), exponent_of(total))
    for at in range(0, route.state_blocks * LANES, LANES):
        log_alpha = wide.to_log(load(alpha + at), load(alpha + width + at) - top)
        store_states(log_filtered, num_states, at, log_alpha - log_total)


@inlined
def sweep_forward(
    batch: Batch,
    tile: Tile,
    route: Route,
    check: Vector,
    workspace: Workspace,
    worker: int,
    log_totals: np.ndarray,
    log_filtered: np.ndarray,
) -> None:
    """Write a tile's log-likelihoods. Each scratch keeps its alphas, and its final weights as the first beta."""
    num_states, offsets = batch.log_initial.shape[1], row_of(workspace.offsets, worker)
    for member in range(tile.size):
        sequence, scratch = tile.sequences[member], scratch_of(workspace, worker, member, route)
        row = scratch.betas if row_of(batch.resumed, sequence)[0] else scratch.alphas
        top, initial_check = steps.load_row(route, row_of(batch.log_initial, sequence), num_states, row)
        offsets[member] = prepare_transition(route, scratch, row, top)
        store(scratch.check, check + initial_check)

    members = tile.size
    for t in range(tile.lengths[0]):
        while t >= tile.lengths[members - 1]:
            members -= 1
        multiply_tile(route, workspace, worker, members, t)
        for member in range(members):
            sequence, scratch = tile.sequences[member], scratch_of(workspace, worker, member, route)
            frames, row, top = frames_of(batch, sequence), alpha_at(workspace, scratch, route, t), load(scratch.top)
            offset = offsets[member] + first_lane(top)
            if t > 0 or row_of(batch.resumed, sequence)[0]:
                left = alpha_at(workspace, scratch, route, t - 1) if t > 0 else scratch.betas
                upcoming = alpha_at(workspace, scratch, route, t + 4)
                top, check = steps.advance(
                    route, frames, t, left, top, row, upcoming, scratch.plain_sums, load(scratch.check)
                )
            else:
                top, check = steps.emit(route, frames, t, row, top, load(scratch.check))
            store(scratch.check, check)
            offsets[member] = offset + prepare_transition(route, scratch, row, top)
            if log_filtered.shape[1]:
                _store_filtered(
                    route, row, load(scratch.top), num_states, row_of(log_filtered, sequence) + t * num_states
                )

    for member in range(tile.size):
        sequence, scratch, length = (
            tile.sequences[member],
            scratch_of(workspace, worker, member, route),
            tile.lengths[member],
        )
        log_totals[sequence] = 0
        if length > 0:
            final_check = steps.load_row(route, row_of(batch.log_final, sequence), num_states, scratch.betas)[1]
            row = alpha_at(workspace, scratch, route, length - 1)
            total, top = steps.overlap(route, row, scratch.betas, scratch.betas, scratch.products)
            log_total = log(np.float64(first_lane(total))) + (offsets[member] + first_lane(top)) * wide.LOG_2
            log_totals[sequence] = nan if isnan(first_lane(lane_sum(load(scratch.check) + final_check))) else log_total


@kernel
def forward(
    worker: int,
    tickets: np.ndarray,
    batch: Batch,
    plan: Plan,
    workspace: Workspace,
    log_totals: np.ndarray,
    log_filtered: np.ndarray,
) -> None:
    _, kept, num_states = log_filtered.shape
    check, loaded = full(row_of(batch.scores, 0), -inf), False
    tile = next_tile(batch, tickets, worker, workspace.tile)
    while tile.size > 0:
        route = route_of(plan, tile.sequences[0], row_of(workspace.forward_weights, worker))
        if not loaded:
            check, loaded = steps.load_weights(route, row_of(batch.log_arcs, tile.sequences[0])), batch.shared
        sweep_forward(batch, tile, route, check, workspace, worker, log_totals, log_filtered)
        for member in range(tile.size):
            sequence, length = tile.sequences[member], min(tile.lengths[member], kept)
            if isnan(log_totals[sequence]):
                fill(row_of(log_filtered, sequence), length * num_states, nan)
            fill(row_of(log_filtered, sequence) + length * num_states, (kept - length) * num_states, -inf)
        tile = next_tile(batch, tickets, worker, workspace.tile)
