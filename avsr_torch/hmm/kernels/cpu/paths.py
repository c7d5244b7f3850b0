"""The Viterbi kernels. They work on rows of logs, shifted every frame to keep the best near 0."""

from math import inf, isfinite, isnan, nan
from typing import NamedTuple

import numpy as np

from avsr_torch.hmm.kernels.cpu.launch import inlined, kernel
from avsr_torch.hmm.kernels.cpu.plan import Plan
from avsr_torch.hmm.kernels.cpu.simd import (
    LANES,
    Pointer,
    Vector,
    first_lane,
    full,
    gather,
    lane_maximum,
    lane_sum,
    load,
    maximum,
    row_of,
    store,
    take_ticket,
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
    route_of,
)
from avsr_torch.hmm.kernels.cpu.wide import or_zero


class Room(NamedTuple):
    """Working memory: one entry for each worker, with a block's margin before and after."""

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
def _sweep(batch: Batch, sequence: int, route: Route, check: Vector, room: Room, worker: int) -> tuple[Pointer, float]:
    """Fill in the pointers. Return the last row and its offset, which is NaN for a spoiled sequence."""
    frames, width = frames_of(batch, sequence), route.blocks * LANES
    row, left = row_of(room.rows, worker), row_of(room.rows, worker) + width
    for at in range(0, route.state_blocks * LANES, LANES):
        store(row + at, load_states(row_of(batch.log_initial, sequence), frames.num_states, at))
        check = check + load(row + at) + load_states(row_of(batch.log_final, sequence), frames.num_states, at)
    fill(row_of(room.pointers, worker), width, -1)
    resumed = batch.resumed[sequence % len(batch.resumed)]
    shift, offset = full(row, 0.0), 0.0
    for t in range(batch.lengths[sequence]):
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
def _trace(
    pointers: Pointer,
    shape: tuple[int, int, int],
    source: np.ndarray,
    state: int,
    length: int,
    states: np.ndarray,
    arcs: np.ndarray,
) -> None:
    """Follow pointers, whose `shape` is a row's width, its number of states, and the place of its first junction."""
    width, num_states, first_junction = shape
    t = length - 1
    while t >= 0 and 0 <= state < num_states:
        states[t] = state
        into_junction, into_state, state = -1, pointers[t * width + state], -1
        if 0 <= into_state < len(source):
            state = source[into_state]
            if state >= num_states:
                into_junction, state = pointers[t * width + first_junction + state - num_states], -1
                if 0 <= into_junction < len(source):
                    state = source[into_junction]
                else:
                    into_junction = -1
        else:
            into_state = -1
        arcs[t, 0], arcs[t, 1] = into_junction, into_state
        t -= 1
    for first, end in (0, t + 1), (length, len(states)):
        fill(row_of(states, 0) + first, end - first, -1)
        fill(row_of(arcs, 0) + 2 * first, 2 * (end - first), -1)


@inlined
def _export(route: Route, pointers: Pointer, length: int, num_states: int, backpointers: np.ndarray) -> None:
    """Copy pointers into rows that have no gap between states and junctions."""
    frames, num_nodes = backpointers.shape
    for t in range(length):
        row, exported = pointers + t * route.blocks * LANES, row_of(backpointers, t)
        for state in range(num_states):
            exported[state] = row[state]
        for junction in range(num_nodes - num_states):
            exported[num_states + junction] = row[route.state_blocks * LANES + junction]
    fill(row_of(backpointers, 0) + length * num_nodes, (frames - length) * num_nodes, -1)


@kernel
def viterbi(
    worker: int, tickets: np.ndarray, batch: Batch, plan: Plan, source: np.ndarray, room: Room, results: Results
) -> None:
    num_states, whole = batch.log_initial.shape[1], results.states.shape[1] > 0
    check, loaded = full(row_of(batch.scores, 0), -inf), False
    while True:
        sequence = take_ticket(tickets)
        if sequence >= len(batch.lengths):
            return
        route, length = route_of(plan, sequence, row_of(room.weights, worker)), batch.lengths[sequence]
        if not loaded:
            check, loaded = _load_weights(route, row_of(batch.log_arcs, sequence)), batch.shared
        row, offset = _sweep(batch, sequence, route, check, room, worker)
        best, last_state, log_final = -inf, -1, row_of(batch.log_final, sequence)
        for state in range(num_states):
            score = np.float64(row[state]) + (log_final[state] if whole else 0.0)
            if score > best:
                best, last_state = score, state
        results.log_totals[sequence] = offset + best if length else 0.0
        pointers = row_of(room.pointers, worker)
        if whole:
            shape = route.blocks * LANES, num_states, route.state_blocks * LANES
            last_state = last_state if isfinite(offset) else -1
            own_source = source[sequence % len(source)]
            _trace(pointers, shape, own_source, last_state, length, results.states[sequence], results.arcs[sequence])
        else:
            _export(route, pointers, length if isfinite(offset) else 0, num_states, results.backpointers[sequence])
            shift = nan if isnan(offset) else best if last_state >= 0 else 0.0
            for state in range(num_states):
                results.log_scores[sequence, state] = row[state] - shift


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
    shape = backpointers.shape[2], num_states, num_states
    for sequence in range(len(lengths)):
        pointers, own_source = row_of(backpointers, sequence), source[sequence % len(source)]
        _trace(pointers, shape, own_source, last_states[sequence], lengths[sequence], states[sequence], arcs[sequence])
