"""The Viterbi kernels. They work on rows of logs, shifted every frame to keep the best near 0."""

from math import inf, isnan, nan
from typing import NamedTuple

import numpy as np

from avsr_torch.hmm.kernels.cpu.launch import inlined, kernel
from avsr_torch.hmm.kernels.cpu.plan import Plan
from avsr_torch.hmm.kernels.cpu.simd import (
    LANES,
    Pointer,
    Vector,
    allocate_vectors,
    first_lane,
    full,
    gather,
    lane_maximum,
    lane_sum,
    load,
    maximum,
    row_of,
    store,
    where,
)
from avsr_torch.hmm.kernels.cpu.views import (
    Batch,
    Route,
    fill,
    frames_of,
    load_scores,
    load_states,
    load_tails,
    next_team,
    route_of,
)
from avsr_torch.hmm.kernels.cpu.wide import or_zero


class Room(NamedTuple):
    """Working memory for each worker."""

    rows: np.ndarray  # two rows that take turns
    weights: np.ndarray  # a vector for each slot
    pointers: np.ndarray  # int32: a row for each frame


class Results(NamedTuple):
    """Whole paths, or else backpointers and the last scores. What is not wanted has no frames."""

    log_totals: np.ndarray  # [B]
    states: np.ndarray  # [B, T]
    arcs: np.ndarray  # [B, T, 2]
    backpointers: np.ndarray  # [B, T, S + J]
    log_scores: np.ndarray  # [B, S]


class _Pointers(NamedTuple):
    """One sequence's backpointers, and the arcs that they name."""

    rows: Pointer
    width: int
    num_states: int
    first_junction: int  # its place in a row
    source: Pointer
    num_arcs: int


def make_room(batch: Batch, workers: int, plan: Plan) -> Room:
    rows, weights = (allocate_vectors(workers, count, batch.scores.dtype) for count in (2 * plan.blocks, plan.slots))
    return Room(rows, weights, allocate_vectors(workers, batch.scores.shape[1] * plan.blocks, np.int32))


@inlined
def _load_weights(route: Route, log_arcs: Pointer) -> Vector:
    check = full(log_arcs, -inf)
    for at in range(0, route.slots * LANES, LANES):
        log_weight = gather(log_arcs, load(route.arcs + at), -inf)
        store(route.weights + at, log_weight)
        check = check + log_weight
    return check


@inlined
def _best_arcs(route: Route, row: Pointer, block: int, pointers: Pointer) -> Vector:
    """Store the best arc into each of a block's nodes, and return its score."""
    best, arcs = full(row, -inf), full(pointers, -1)
    for slot in range(route.starts[block], route.starts[block + 1]):
        term = load_tails(row, route, block, slot) + load(route.weights + slot * LANES)
        arcs = where(term > best, load(route.arcs + slot * LANES), arcs)
        best = maximum(term, best)
    store(pointers + block * LANES, arcs)
    return best


@inlined
def _sweep(
    batch: Batch, sequence: int, length: int, route: Route, check: Vector, room: Room, worker: int
) -> tuple[Pointer, float]:
    """Fill in the pointers. Return the last row and its offset, which is NaN for a spoiled sequence."""
    frames, width = frames_of(batch, sequence), route.blocks * LANES
    row, left = row_of(room.rows, worker), row_of(room.rows, worker) + width
    for at in range(0, route.state_blocks * LANES, LANES):
        store(row + at, load_states(row_of(batch.log_initial, sequence), frames.num_states, at))
        check = check + load(row + at) + load_states(row_of(batch.log_final, sequence), frames.num_states, at)
    fill(row_of(room.pointers, worker), width, -1)
    resumed = row_of(batch.resumed, sequence)[0] != 0
    shift, offset = full(row, 0.0), 0.0
    for t in range(length):
        row, left, pointers, crossed = left, row, row_of(room.pointers, worker) + t * width, t > 0 or resumed
        if crossed:
            for block in range(route.state_blocks, route.blocks):
                store(left + block * LANES, _best_arcs(route, left, block, pointers))
        top = full(row, -inf)
        for block in range(route.state_blocks):
            scores = load_scores(frames, t, block * LANES)
            best = _best_arcs(route, left, block, pointers) if crossed else load(left + block * LANES)
            best = (best - shift) + scores
            store(row + block * LANES, best)
            top, check = maximum(best, top), check + scores
        offset += first_lane(shift)
        shift = or_zero(lane_maximum(top))
    return row, nan if isnan(first_lane(lane_sum(check))) else offset


@inlined
def _step_back(pointers: _Pointers, t: int, place: int) -> tuple[int, int]:
    """Return the arc into the node at a place in frame t's row, and the node that it comes from; or -1 twice."""
    arc = np.int64(pointers.rows[t * pointers.width + place])
    return (arc, pointers.source[arc]) if 0 <= arc < pointers.num_arcs else (-1, -1)


@inlined
def _trace(pointers: _Pointers, state: int, length: int, frames: int, states: Pointer, arcs: Pointer) -> None:
    t = length - 1
    while t >= 0 and 0 <= state < pointers.num_states:
        states[t], arcs[2 * t] = state, -1
        arcs[2 * t + 1], state = _step_back(pointers, t, state)
        if state >= pointers.num_states:
            arcs[2 * t], state = _step_back(pointers, t, pointers.first_junction + state - pointers.num_states)
        t -= 1
    for first, end in (np.int64(0), t + 1), (length, frames):
        fill(states + first, end - first, -1)
        fill(arcs + 2 * first, 2 * (end - first), -1)


@inlined
def _export(pointers: _Pointers, length: int, frames: int, num_nodes: int, backpointers: Pointer) -> None:
    """Copy pointers into rows that have no gap between states and junctions."""
    for t in range(length):
        row, exported = pointers.rows + t * pointers.width, backpointers + t * num_nodes
        for state in range(pointers.num_states):
            exported[state] = row[state]
        for junction in range(num_nodes - pointers.num_states):
            exported[pointers.num_states + junction] = row[pointers.first_junction + junction]
    fill(backpointers + length * num_nodes, (frames - length) * num_nodes, -1)


@kernel
def viterbi(
    worker: int, tickets: np.ndarray, batch: Batch, plan: Plan, source: np.ndarray, room: Room, results: Results
) -> None:
    frames, num_states, whole = batch.scores.shape[1], batch.log_initial.shape[1], results.states.shape[1] > 0
    check, loaded = full(row_of(batch.scores, 0), -inf), False
    team = next_team(batch, tickets, 1)
    while team.size > 0:
        sequence, length = team.sequences[0], team.lengths[0]
        route = route_of(plan, sequence, row_of(room.weights, worker))
        if not loaded:
            check, loaded = _load_weights(route, row_of(batch.log_arcs, sequence)), batch.shared
        row, offset = _sweep(batch, sequence, length, route, check, room, worker)

        best, last_state, log_final = -inf, -1, row_of(batch.log_final, sequence)
        for state in range(num_states):
            score = np.float64(row[state]) + (log_final[state] if whole else 0.0)
            if score > best:
                best, last_state = score, state
        results.log_totals[sequence] = offset + best if length else 0.0

        rows, width, first_junction = row_of(room.pointers, worker), plan.blocks * LANES, plan.state_blocks * LANES
        pointers = _Pointers(rows, width, num_states, first_junction, row_of(source, sequence), source.shape[1])
        length = 0 if isnan(offset) else length
        if whole:
            _trace(
                pointers, last_state, length, frames, row_of(results.states, sequence), row_of(results.arcs, sequence)
            )
        else:
            _export(pointers, length, frames, results.backpointers.shape[2], row_of(results.backpointers, sequence))
            shift = nan if isnan(offset) else best if last_state >= 0 else 0.0
            for state in range(num_states):
                row_of(results.log_scores, sequence)[state] = row[state] - shift
        team = next_team(batch, tickets, 1)


@kernel
def backtrace(
    backpointers: np.ndarray,
    source: np.ndarray,
    last_states: np.ndarray,
    lengths: np.ndarray,
    num_states: int,
    states: np.ndarray,
    arcs: np.ndarray,
) -> None:
    size, frames, width = backpointers.shape
    for sequence in range(size):
        rows, own_source = row_of(backpointers, sequence), row_of(source, sequence)
        pointers = _Pointers(rows, width, num_states, num_states, own_source, source.shape[1])
        _trace(
            pointers, last_states[sequence], lengths[sequence], frames, row_of(states, sequence), row_of(arcs, sequence)
        )
