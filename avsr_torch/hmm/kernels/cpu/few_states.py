"""Viterbi for a shared graph whose states would leave half the lanes empty: here each lane is a sequence.

A row is a vector for each state. A tile's sequences drop out as they reach their lengths, the last first.
"""

from math import inf, isnan, nan
from typing import NamedTuple

import numpy as np

from avsr_torch.hmm.kernels.cpu.launch import allocate_vectors, inlined, kernel
from avsr_torch.hmm.kernels.cpu.paths import Results
from avsr_torch.hmm.kernels.cpu.plan import Plan
from avsr_torch.hmm.kernels.cpu.simd import (
    LANES,
    Pointer,
    any_lane,
    broadcast,
    full,
    gather,
    load,
    maximum,
    row_of,
    store,
    where,
)
from avsr_torch.hmm.kernels.cpu.views import FAR, Batch, Tile, fill, next_tile
from avsr_torch.hmm.kernels.cpu.wide import LOWEST


class Workspace(NamedTuple):
    """The arrays have a row for each worker."""

    rows: np.ndarray  # the shift, the check (as in `steps`), and two rows that take turns
    pointers: np.ndarray  # int32: a row for each frame
    taken: np.ndarray  # int32: for each frame, a vector of the best paths' arcs
    places: np.ndarray  # int32: where each member's scores start, or -1 once it has left; then its last state
    offsets: np.ndarray  # float64: each member's sum of shifts


def suits(batch: Batch, plan: Plan) -> bool:
    few = plan.blocks == 1 and batch.log_initial.shape[1] <= LANES // 2
    return few and batch.shared and len(batch.order) >= LANES and batch.scores.size < 2**31


def make_workspace(batch: Batch, workers: int) -> Workspace:
    frames, num_states = batch.scores.shape[1], batch.log_initial.shape[1]
    return Workspace(
        allocate_vectors(workers, 2 + 2 * num_states, batch.scores.dtype, zeros=True),
        allocate_vectors(workers, frames * num_states, np.int32),
        allocate_vectors(workers, frames, np.int32),
        allocate_vectors(workers, 2, np.int32),
        allocate_vectors(workers, 1, np.float64),
    )


@inlined
def _row_at(rows: Pointer, num_states: int, t: int) -> Pointer:
    return rows + (2 + (t & 1) * num_states) * LANES


@inlined
def _start(batch: Batch, tile: Tile, source: np.ndarray, workspace: Workspace, worker: int) -> None:
    rows, places, num_states = (
        row_of(workspace.rows, worker),
        row_of(workspace.places, worker),
        batch.log_initial.shape[1],
    )
    check = full(rows, -inf)
    for arc in range(source.shape[1]):
        if source[0, arc] >= 0:
            check = check + batch.log_arcs[0, arc]
    store(rows, full(rows, 0.0))
    store(rows + LANES, check)
    fill(places, LANES, -1)
    for member in range(tile.size):
        sequence = tile.sequences[member]
        places[member] = sequence * batch.scores.shape[1] * batch.scores.shape[2]
        row_of(workspace.offsets, worker)[member] = 0
        for state in range(num_states):
            log_initial = row_of(batch.log_initial, sequence)[state]
            (rows + (2 + num_states + state) * LANES)[member] = log_initial
            rows[LANES + member] = rows[LANES + member] + log_initial + row_of(batch.log_final, sequence)[state]


@inlined
def _advance(batch: Batch, plan: Plan, source: Pointer, workspace: Workspace, worker: int, t: int) -> None:
    rows, num_states = row_of(workspace.rows, worker), batch.log_initial.shape[1]
    left, row = _row_at(rows, num_states, t - 1), _row_at(rows, num_states, t)
    pointers, places = (
        row_of(workspace.pointers, worker) + t * num_states * LANES,
        load(row_of(workspace.places, worker)),
    )
    shift, check, top = load(rows), load(rows + LANES), full(rows, LOWEST)
    if any_lane(maximum(shift, full(shift, 0.0) - shift) > FAR):
        for at in range(0, num_states * LANES, LANES):
            store(left + at, load(left + at) - shift)
        shift = full(shift, 0.0)
    for state in range(num_states):
        column = row_of(batch.columns, 0)[state] if batch.columns.shape[1] else state
        scores = gather(row_of(batch.scores, 0) + t * batch.scores.shape[2] + column, places, 0.0)
        best, arcs = full(rows, -inf) if t else load(left + state * LANES), full(pointers, -1)
        for slot in range(plan.slots if t else 0):
            arc = row_of(plan.arcs, 0)[slot * LANES + state]
            if arc >= 0:
                term = load(left + source[arc] * LANES) + broadcast(row_of(batch.log_arcs, 0) + arc)
                arcs, best = where(term > best, full(pointers, arc), arcs), maximum(term, best)
        best = (best - shift) + scores
        store(row + state * LANES, best)
        store(pointers + state * LANES, arcs)
        top, check = maximum(best, top), check + scores
    store(rows, top)
    store(rows + LANES, check)


@inlined
def _leave(batch: Batch, tile: Tile, member: int, workspace: Workspace, worker: int, results: Results) -> None:
    """Write a member's score, and note its last state, or -1 if it has no path."""
    sequence, length, num_states = tile.sequences[member], tile.lengths[member], batch.log_initial.shape[1]
    rows, places = row_of(workspace.rows, worker), row_of(workspace.places, worker)
    row, best, last_state = _row_at(rows, num_states, length - 1), -inf, -1
    for state in range(num_states):
        score = np.float64(row[state * LANES + member]) + row_of(batch.log_final, sequence)[state]
        if score > best:
            best, last_state = score, state
    total = nan if isnan(rows[LANES + member]) else row_of(workspace.offsets, worker)[member] + best
    results.log_totals[sequence] = total if length else 0.0
    places[member], places[LANES + member] = -1, last_state if length and not isnan(total) else -1


@inlined
def _trace(tile: Tile, source: Pointer, num_states: int, workspace: Workspace, worker: int, results: Results) -> None:
    """Follow all the members' pointers together, since each step waits for the one before, and then write each path."""
    taken, last_states, frames = (
        row_of(workspace.taken, worker),
        row_of(workspace.places, worker) + LANES,
        results.states.shape[1],
    )
    for t in range(tile.lengths[0] - 1, -1, -1):
        pointers, arcs = row_of(workspace.pointers, worker) + t * num_states * LANES, taken + t * LANES
        for member in range(tile.size):
            if t < tile.lengths[member] and last_states[member] >= 0:
                state = last_states[member] if t + 1 == tile.lengths[member] else source[arcs[LANES + member]]
                arcs[member] = pointers[state * LANES + member]
    for member in range(tile.size):
        states, arcs = row_of(results.states, tile.sequences[member]), row_of(results.arcs, tile.sequences[member])
        length = tile.lengths[member] if last_states[member] >= 0 else 0
        for t in range(length):
            states[t] = source[taken[(t + 1) * LANES + member]] if t + 1 < length else last_states[member]
            arcs[2 * t], arcs[2 * t + 1] = -1, taken[t * LANES + member]
        fill(states + length, frames - length, -1)
        fill(arcs + 2 * length, 2 * (frames - length), -1)


@kernel
def viterbi(
    worker: int,
    tickets: np.ndarray,
    batch: Batch,
    plan: Plan,
    source: np.ndarray,
    workspace: Workspace,
    results: Results,
) -> None:
    shifts, offsets = row_of(workspace.rows, worker), row_of(workspace.offsets, worker)
    tile = next_tile(batch, tickets, worker, LANES)
    while tile.size > 0:
        _start(batch, tile, source, workspace, worker)
        members = tile.size
        for t in range(tile.lengths[0] + 1):
            while members > 0 and t >= tile.lengths[members - 1]:
                members -= 1
                _leave(batch, tile, members, workspace, worker, results)
            for member in range(members):
                offsets[member] += shifts[member]
            if members > 0:
                _advance(batch, plan, row_of(source, 0), workspace, worker, t)
        _trace(tile, row_of(source, 0), batch.log_initial.shape[1], workspace, worker, results)
        tile = next_tile(batch, tickets, worker, LANES)
