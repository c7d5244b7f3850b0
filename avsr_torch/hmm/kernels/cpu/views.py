"""How a kernel sees its batch, one sequence of it, and one direction of that sequence's graph."""

from math import inf
from typing import NamedTuple

import numpy as np

from avsr_torch.hmm.kernels.cpu.launch import inlined
from avsr_torch.hmm.kernels.cpu.plan import Plan
from avsr_torch.hmm.kernels.cpu.simd import (
    LANES,
    Pointer,
    Vector,
    broadcast,
    gather,
    load,
    load_first,
    prefetch,
    row_of,
    store,
    store_first,
    take_ticket,
)

DENSE = 6  # slots a block

# A row that one frame has moved further than this is brought back to 0 before any weight is added to it. Otherwise an
# outlier's scores would round away the transitions on either side of it.
FAR = 1024.0


class Batch(NamedTuple):
    """A `Trellis` as arrays."""

    scores: np.ndarray
    log_arcs: np.ndarray
    log_initial: np.ndarray
    log_final: np.ndarray
    resumed: np.ndarray  # [G]
    columns: np.ndarray  # [G, S in whole blocks] int32, padded with -1; [1, 0] where state s reads column s
    order: np.ndarray  # [B]: the sequences, longest first
    lengths: np.ndarray  # [B], in that order
    shared: bool  # every sequence has the same arcs and arc weights


class Tile(NamedTuple):
    """Sequences that a worker sweeps together: neighbours in the batch's order."""

    sequences: Pointer
    lengths: Pointer
    size: int


class Frames(NamedTuple):
    """One sequence's scores."""

    scores: Pointer
    columns: Pointer
    tied: bool
    num_columns: int
    num_states: int


class Route(NamedTuple):
    """One graph's part of a `Plan`, and memory for its weights."""

    starts: Pointer
    diagonal: Pointer
    tails: Pointer
    arcs: Pointer
    weights: Pointer
    state_blocks: int
    blocks: int
    slots: int
    dense: bool  # worth trying as a product of plain floats
    complete: bool


@inlined
def next_tile(batch: Batch, tickets: np.ndarray, worker: int, size: int) -> Tile:
    """Take sequences that no worker has had; none once all are done.

    A worker starts on its own share of the batch, which is likely to be in its cache, and then helps with the others'.
    """
    workers, count = len(tickets), len(batch.order)
    tiles = -(-count // size)
    for turn in range(workers):
        owner = (worker + turn) % workers
        first = (tiles * owner // workers + take_ticket(tickets[owner])) * size
        if first < tiles * (owner + 1) // workers * size:
            return Tile(row_of(batch.order, 0) + first, row_of(batch.lengths, 0) + first, min(size, count - first))
    return Tile(row_of(batch.order, 0), row_of(batch.lengths, 0), 0)


@inlined
def frames_of(batch: Batch, sequence: int) -> Frames:
    _, frames, num_columns = batch.scores.shape
    scores, tied = row_of(batch.scores, 0) + sequence * (frames * num_columns), batch.columns.shape[1] > 0
    return Frames(scores, row_of(batch.columns, sequence if tied else 0), tied, num_columns, batch.log_initial.shape[1])


@inlined
def route_of(plan: Plan, sequence: int, weights: Pointer) -> Route:
    # A single block gets a kernel of its own, with no loops over blocks: they would take longer than the arithmetic.
    state_blocks, blocks = (1, 1) if len(plan.single) else (plan.state_blocks, plan.blocks)
    starts = row_of(plan.starts, sequence)
    tails, arcs = row_of(plan.tails, sequence), row_of(plan.arcs, sequence)
    diagonal, slots = row_of(plan.diagonal, sequence), starts[blocks]
    dense = slots >= DENSE * blocks and blocks == state_blocks
    return Route(starts, diagonal, tails, arcs, weights, state_blocks, blocks, slots, dense, plan.complete)


@inlined
def load_states(values: Pointer, num_states: int, at: int) -> Vector:
    """Read a block from an unpadded row, with -inf past its end."""
    return load(values + at) if at + LANES <= num_states else load_first(values + at, num_states - at, -inf)


@inlined
def store_states(values: Pointer, num_states: int, at: int, vector: Vector) -> None:
    if at + LANES <= num_states:
        store(values + at, vector)
    else:
        store_first(values + at, num_states - at, vector)


@inlined
def load_scores(frames: Frames, t: int, at: int) -> Vector:
    scores = frames.scores + t * frames.num_columns
    if frames.tied:
        return gather(scores, load(frames.columns + at), -inf)
    return load_states(scores, frames.num_states, at)


@inlined
def prefetch_scores(frames: Frames, t: int, at: int) -> None:
    prefetch(frames.scores + t * frames.num_columns + at)


@inlined
def load_tails(row: Pointer, route: Route, diagonal: int, slot: int) -> Vector:
    """Read what a slot's arcs come from. Unused lanes may hold anything, from up to a block outside the row."""
    tail = row + route.tails[slot]
    return load(tail) if diagonal else broadcast(tail)


@inlined
def lower(route: Route, row: Pointer, amount: Vector) -> None:
    for at in range(0, route.state_blocks * LANES, LANES):
        store(row + at, load(row + at) - amount)


@inlined
def fill(values: Pointer, count: int, value: float) -> None:
    for i in range(count):
        values[i] = value
