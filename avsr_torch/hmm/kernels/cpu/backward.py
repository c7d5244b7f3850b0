"""The forward-backward kernel."""

from math import inf, isfinite, isnan, nan
from typing import NamedTuple

import numpy as np

from avsr_torch.hmm.kernels.cpu import dense, steps
from avsr_torch.hmm.kernels.cpu.launch import inlined, kernel
from avsr_torch.hmm.kernels.cpu.plan import Plan
from avsr_torch.hmm.kernels.cpu.room import RECENT, Desk, Room, desk_of, recent_stride
from avsr_torch.hmm.kernels.cpu.simd import (
    LANES,
    Pointer,
    Vector,
    full,
    load,
    multiply_add,
    prefetch,
    prefetch_to_write,
    row_of,
    store,
)
from avsr_torch.hmm.kernels.cpu.sweep import alpha_at, hand_on, multiply_team, sweep_forward
from avsr_torch.hmm.kernels.cpu.views import (
    Batch,
    Route,
    Team,
    fill,
    frames_of,
    next_team,
    prefetch_scores,
    route_of,
    store_states,
)

# Counts are summed in two stages, or on long sequences float32 would drop the small ones. A multiple of RECENT.
_FRAMES_PER_TALLY = 512


class Results(NamedTuple):
    log_totals: np.ndarray  # [B]
    of_states: np.ndarray  # [B, T, S]
    of_arcs: np.ndarray  # [B, A], zeros at first; or [B, 0] if not wanted
    unfiltered: np.ndarray  # [0, 0, 0]


@inlined
def beta_at(desk: Desk, route: Route, step: int) -> Pointer:
    """Return the row for the frame that is `step` before the last."""
    return desk.betas + (step & 1) * 2 * route.blocks * LANES


@inlined
def move_tallies(route: Route, tallies: Pointer, of_arcs: Pointer) -> None:
    for lane in range(route.slots * LANES):
        if route.arcs[lane] >= 0:
            of_arcs[route.arcs[lane]] += tallies[lane]
        tallies[lane] = 0


@inlined
def _tally_arcs(route: Route, desk: Desk, step: int, last: bool, scale: Vector, counts: Pointer) -> None:
    """Divide each node's posterior among the arcs that leave it, in proportion to what they gave its beta."""
    beta, later = beta_at(desk, route, step), beta_at(desk, route, step - 1)
    recent = desk.recent + (step - 1) % RECENT * recent_stride(route)
    for block in range(route.blocks):
        reciprocal, exponent = steps.sums_of(route, later, beta, block)
        factor = load(desk.products + block * LANES) * scale * reciprocal
        if route.dense:
            safe = dense.is_safe(route, desk.plain_sums, block)
            store(recent + block * LANES, factor if safe else full(factor, 0.0))
            store(recent + (route.blocks + block) * LANES, load(desk.plain + block * LANES))
            if safe:
                continue
        for slot in range(route.starts[block], route.starts[block + 1]):
            tally = desk.tallies + slot * LANES
            store(tally, multiply_add(steps.share_of(route, later, block, slot, exponent), factor, load(tally)))
    if route.dense and (last or step % RECENT == 0):
        dense.tally_arcs(route, desk.recent, recent_stride(route), (step - 1) % RECENT + 1, desk.tallies)
    if last or step % _FRAMES_PER_TALLY == 0:
        move_tallies(route, desk.tallies, counts)


@inlined
def _sweep_backward(batch: Batch, team: Team, route: Route, room: Room, worker: int, results: Results) -> None:
    num_states, members = batch.log_initial.shape[1], team.size
    for step in range(team.lengths[0]):
        while step >= team.lengths[members - 1]:
            members -= 1
        multiply_team(route, room, worker, members, step)
        for member in range(members):
            sequence, desk = team.sequences[member], desk_of(room, worker, member, route)
            if not isfinite(results.log_totals[sequence]):
                continue
            t, beta, later = team.lengths[member] - 1 - step, beta_at(desk, route, step), beta_at(desk, route, step - 1)
            shift = load(desk.top) if step > 0 else full(beta, 0.0)
            if step > 0:
                steps.transition(route, later, shift, beta, desk.plain_sums)
            total, _ = steps.overlap(route, alpha_at(room, desk, route, t), beta, later, desk.products)
            scale, posteriors = full(total, 1.0) / total, row_of(results.of_states, sequence) + t * num_states
            for at in range(0, route.state_blocks * LANES, LANES):
                store_states(posteriors, num_states, at, load(desk.products + at) * scale)
                # The processor doesn't foresee rows that are taken from last to first.
                prefetch_to_write(posteriors + (at - 2 * num_states))
                prefetch(alpha_at(room, desk, route, t - 2) + at)
                prefetch(alpha_at(room, desk, route, t - 2) + route.blocks * LANES + at)
                prefetch_scores(frames_of(batch, sequence), t - 2, at)
            if step > 0 and results.of_arcs.shape[1]:
                _tally_arcs(route, desk, step, t == 0, scale, row_of(results.of_arcs, sequence))
            hand_on(route, desk, beta, steps.emit(route, frames_of(batch, sequence), t, beta, shift, shift)[0])


@inlined
def fill_unswept(sequence: int, length: int, route: Route, results: Results) -> None:
    """Write what no backward sweep does: the frames past the length, and all of a sequence with no finite total."""
    _, frames, num_states = results.of_states.shape
    log_total, of_states = results.log_totals[sequence], row_of(results.of_states, sequence)
    fill(of_states + length * num_states, (frames - length) * num_states, 0.0)
    if not isfinite(log_total):
        fill(of_states, length * num_states, nan if isnan(log_total) else 0.0)
    if isnan(log_total) and results.of_arcs.shape[1]:
        for lane in range(route.slots * LANES):
            if route.arcs[lane] >= 0:
                row_of(results.of_arcs, sequence)[route.arcs[lane]] = nan


@kernel
def forward_backward(
    worker: int,
    tickets: np.ndarray,
    batch: Batch,
    forward_plan: Plan,
    backward_plan: Plan,
    room: Room,
    results: Results,
) -> None:
    check, loaded = full(row_of(batch.scores, 0), -inf), False
    team = next_team(batch, tickets, worker, room.team)
    while team.size > 0:
        ahead = route_of(forward_plan, team.sequences[0], row_of(room.forward_weights, worker))
        back = route_of(backward_plan, team.sequences[0], row_of(room.backward_weights, worker))
        if not loaded:
            for route in ahead, back:
                check, loaded = steps.load_weights(route, row_of(batch.log_arcs, team.sequences[0])), batch.shared
        sweep_forward(batch, team, ahead, check, room, worker, results.log_totals, results.unfiltered)
        _sweep_backward(batch, team, back, room, worker, results)
        for member in range(team.size):
            fill_unswept(team.sequences[member], team.lengths[member], back, results)
        team = next_team(batch, tickets, worker, room.team)
