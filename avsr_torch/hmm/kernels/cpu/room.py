"""The working memory of the sum-product kernels.

A worker takes a *team* of sequences that share a graph through their frames together, so that one's arithmetic
overlaps another's waiting, and dense weights are read once for all. Each member works at a *desk* of its own.
"""

from typing import NamedTuple

import numpy as np

from avsr_torch.hmm.kernels.cpu.dense import TEAM, count_weight_vectors
from avsr_torch.hmm.kernels.cpu.launch import allocate_vectors, inlined
from avsr_torch.hmm.kernels.cpu.plan import Plan
from avsr_torch.hmm.kernels.cpu.simd import LANES, Pointer, row_of
from avsr_torch.hmm.kernels.cpu.views import DENSE, Batch, Route

RECENT = 16  # frames whose dense counts are added in one pass

# With more blocks than this, a sequence has enough independent work of its own.
_FEW_BLOCKS = 2


class Room(NamedTuple):
    """The arrays have a row for each worker."""

    desks: np.ndarray  # zeros at first
    alphas: np.ndarray
    offsets: np.ndarray  # float64: for each member, the sum of the shifts so far
    forward_weights: np.ndarray
    backward_weights: np.ndarray
    desk_size: int
    alphas_size: int  # for each member
    team: int
    turns: int  # frame t's alphas are in row `t & turns`: -1 keeps them all, and with 1 two rows take turns


class Desk(NamedTuple):
    top: Pointer  # one vector, for the latest row
    check: Pointer  # one vector
    plain: Pointer  # the latest row, scaled
    plain_sums: Pointer
    products: Pointer  # a row of floats
    betas: Pointer  # two rows of wide numbers, which take turns
    recent: Pointer  # for `dense.tally_arcs`
    tallies: Pointer  # a vector for each backward slot
    alphas: Pointer  # rows of wide numbers


def size_team(batch: Batch, workers: int, gains: bool) -> int:
    """Return the size of a team, given whether the graph `gains` by one. No worker is left idle for it."""
    return min(TEAM, -(-len(batch.order) // workers)) if gains and batch.shared else 1


def make_room(batch: Batch, workers: int, ahead: Plan, back: Plan | None = None, count: bool = False) -> Room:
    """Allocate for a forward sweep, and for a backward one too if it has a plan."""
    frames, dtype = batch.scores.shape[1], batch.scores.dtype
    blocks, backward_slots = ahead.blocks, 0 if back is None else back.slots
    team = size_team(batch, workers, blocks <= _FEW_BLOCKS or ahead.slots >= DENSE * blocks)
    desk = 4 + 7 * blocks + (RECENT * (2 * blocks + 1) + backward_slots if count else 0)
    alphas = 2 * blocks * (2 if back is None else frames) + 1
    return Room(
        allocate_vectors(workers, desk * (1 if team == 1 else TEAM), dtype, zeros=True),
        allocate_vectors(workers, alphas * team, dtype),
        allocate_vectors(workers, 1, np.float64),
        allocate_vectors(workers, count_weight_vectors(blocks, ahead.slots), dtype),
        allocate_vectors(workers, count_weight_vectors(blocks, backward_slots), dtype),
        desk * LANES,
        alphas * LANES,
        team,
        1 if back is None else -1,
    )


@inlined
def recent_stride(route: Route) -> int:
    return (2 * route.blocks + 1) * LANES  # odd, so that the rows fall in different sets of the cache


@inlined
def desk_of(room: Room, worker: int, member: int, route: Route) -> Desk:
    width, top = route.blocks * LANES, row_of(room.desks, worker) + member * room.desk_size
    plain = top + 3 * LANES
    plain_sums = plain + width + LANES
    recent = plain_sums + 6 * width
    tallies, alphas = recent + RECENT * recent_stride(route), row_of(room.alphas, worker) + member * room.alphas_size
    return Desk(
        top, top + LANES, plain, plain_sums, plain_sums + width, plain_sums + 2 * width, recent, tallies, alphas
    )
