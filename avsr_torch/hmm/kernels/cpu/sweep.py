"""The forward sweep, and the kernel that runs it alone."""

from math import inf, isnan, log, nan

import numpy as np

from avsr_torch.hmm.kernels.cpu import dense, steps, wide
from avsr_torch.hmm.kernels.cpu.launch import inlined, kernel
from avsr_torch.hmm.kernels.cpu.plan import Plan
from avsr_torch.hmm.kernels.cpu.room import Desk, Room, desk_of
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
    Team,
    fill,
    frames_of,
    lower,
    next_team,
    route_of,
    store_states,
)


@inlined
def alpha_at(room: Room, desk: Desk, route: Route, t: int) -> Pointer:
    return desk.alphas + (t & room.turns) * 2 * route.blocks * LANES


@inlined
def hand_on(route: Route, desk: Desk, row: Pointer, top: Vector) -> float:
    """Leave on the desk what the transition from this row will need. Return by how much its exponents were lowered."""
    lowered = 0.0
    if abs(first_lane(top)) > FAR:
        lower(route, row + route.blocks * LANES, top)
        lowered, top = first_lane(top), full(top, 0.0)
    store(desk.top, top)
    if route.dense:
        dense.scale_row(route, row, top, desk.plain)
    return lowered


@inlined
def multiply_team(route: Route, room: Room, worker: int, members: int, step: int) -> None:
    if route.dense:
        desk = desk_of(room, worker, np.int64(0), route)
        dense.multiply(route, desk.plain, desk.plain_sums, room.desk_size, members, step % 2 == 1)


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
    team: Team,
    route: Route,
    check: Vector,
    room: Room,
    worker: int,
    log_totals: np.ndarray,
    log_filtered: np.ndarray,
) -> None:
    """Write a team's log-likelihoods. Each desk is left with its alphas, and its final weights as the first beta."""
    num_states, offsets = batch.log_initial.shape[1], row_of(room.offsets, worker)
    for member in range(team.size):
        sequence, desk = team.sequences[member], desk_of(room, worker, member, route)
        row = desk.betas if row_of(batch.resumed, sequence)[0] else desk.alphas
        top, initial_check = steps.load_row(route, row_of(batch.log_initial, sequence), num_states, row)
        offsets[member] = hand_on(route, desk, row, top)
        store(desk.check, check + initial_check)

    members = team.size
    for t in range(team.lengths[0]):
        while t >= team.lengths[members - 1]:
            members -= 1
        multiply_team(route, room, worker, members, t)
        for member in range(members):
            sequence, desk = team.sequences[member], desk_of(room, worker, member, route)
            frames, row, top = frames_of(batch, sequence), alpha_at(room, desk, route, t), load(desk.top)
            offset = offsets[member] + first_lane(top)
            if t > 0 or row_of(batch.resumed, sequence)[0]:
                left = alpha_at(room, desk, route, t - 1) if t > 0 else desk.betas
                upcoming = alpha_at(room, desk, route, t + 4)
                top, check = steps.advance(
                    route, frames, t, left, top, row, upcoming, desk.plain_sums, load(desk.check)
                )
            else:
                top, check = steps.emit(route, frames, t, row, top, load(desk.check))
            store(desk.check, check)
            offsets[member] = offset + hand_on(route, desk, row, top)
            if log_filtered.shape[1]:
                _store_filtered(route, row, load(desk.top), num_states, row_of(log_filtered, sequence) + t * num_states)

    for member in range(team.size):
        sequence, desk, length = team.sequences[member], desk_of(room, worker, member, route), team.lengths[member]
        log_totals[sequence] = 0
        if length > 0:
            final_check = steps.load_row(route, row_of(batch.log_final, sequence), num_states, desk.betas)[1]
            row = alpha_at(room, desk, route, length - 1)
            total, top = steps.overlap(route, row, desk.betas, desk.betas, desk.products)
            log_total = log(np.float64(first_lane(total))) + (offsets[member] + first_lane(top)) * wide.LOG_2
            log_totals[sequence] = nan if isnan(first_lane(lane_sum(load(desk.check) + final_check))) else log_total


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
    _, kept, num_states = log_filtered.shape
    check, loaded = full(row_of(batch.scores, 0), -inf), False
    team = next_team(batch, tickets, worker, room.team)
    while team.size > 0:
        route = route_of(plan, team.sequences[0], row_of(room.forward_weights, worker))
        if not loaded:
            check, loaded = steps.load_weights(route, row_of(batch.log_arcs, team.sequences[0])), batch.shared
        sweep_forward(batch, team, route, check, room, worker, log_totals, log_filtered)
        for member in range(team.size):
            sequence, length = team.sequences[member], min(team.lengths[member], kept)
            if isnan(log_totals[sequence]):
                fill(row_of(log_filtered, sequence), length * num_states, nan)
            fill(row_of(log_filtered, sequence) + length * num_states, (kept - length) * num_states, -inf)
        team = next_team(batch, tickets, worker, room.team)
