"""The working memory of the sum-product kernels.

A worker takes a *tile* of sequences that share a graph through their frames together, so that one's arithmetic
overlaps another's waiting, and dense weights are read once for all. Each member has its own *scratch* in the workspace.
"""

from typing import NamedTuple

import numpy as np

from avsr_torch.hmm.kernels.cpu.dense import TILE, count_weight_vectors
from avsr_torch.hmm.kernels.cpu.launch import allocate_vectors, inlined
from avsr_torch.hmm.kernels.cpu.plan import Plan
from avsr_torch.hmm.kernels.cpu.simd import LANES, Pointer, row_of
from avsr_torch.hmm.kernels.cpu.views import DENSE, Batch, Route

RECENT = 16  # frames whose dense counts are added in one pass

# With more blocks than this, a sequence has enough independent work of its own.
_FEW_BLOCKS = 2


class Workspace(NamedTuple):
    """The arrays have a row for each worker."""

    scratch: np.ndarray  # zeros at first
    alphas: np.ndarray
    offsets: np.ndarray  # float64: for each member, the sum of the shifts so far
    forward_weights: np.ndarray
    backward_weights: np.ndarray
    scratch_size: int
    alphas_size: int  # for each member
    tile: int
    turns: int  # frame t's alphas are in row `t & turns`: -1 keeps them all, and with 1 two rows take turns


class Scratch(NamedTuple):
    top: Pointer  # one vector, for the latest row
    check: Pointer  # one vector
    plain: Pointer  # the latest row, scaled
    plain_sums: Pointer
    products: Pointer  # a row of floats
    betas: Pointer  # two rows of wide numbers, which take turns
    recent: Pointer  # for `dense.tally_arcs`
    tallies: Pointer  # a vector for each backward slot
    alphas: Pointer  # rows of wide numbers


def tile_size(batch: Batch, workers: int, gains: bool) -> int:
    """Return how many sequences a tile has: one unless the graph `gains` by more, and so few that no worker idles."""
    return min(TILE, -(-len(batch.order) // workers)) if gains and batch.shared else 1


def make_workspace(batch: Batch, workers: int, ahead: Plan, back: Plan | None = None, count: bool = False) -> Workspace:
    """Allocate for a forward sweep, and for a backward one too if it has a plan."""
    frames, dtype = batch.scores.shape[1], batch.scores.dtype
    blocks, backward_slots = ahead.blocks, 0 if back is None else back.slots
    tile = tile_size(batch, workers, blocks <= _FEW_BLOCKS or ahead.slots >= DENSE * blocks)
    scratch = 4 + 7 * blocks + (RECENT * (2 * blocks + 1) + backward_slots if count else 0)
    alphas = 2 * blocks * (2 if back is None else frames) + 1
    return Workspace(
        allocate_vectors(workers, scratch * (1 if tile == 1 else TILE), dtype, zeros=True),
        allocate_vectors(workers, alphas * tile, dtype),
        allocate_vectors(workers, 1, np.float64),
        allocate_vectors(workers, count_weight_vectors(blocks, ahead.slots), dtype),
        allocate_vectors(workers, count_weight_vectors(blocks, backward_slots), dtype),
        scratch * LANES,
        alphas * LANES,
        tile,
        1 if back is None else -1,
    )


@inlined
def recent_stride(route: Route) -> int:
    return (2 * route.blocks + 1) * LANES  # odd, so that the rows fall in different sets of the cache


@inlined
def scratch_of(workspace: Workspace, worker: int, member: int, route: Route) -> Scratch:
    width, top = route.blocks * LANES, row_of(workspace.scratch, worker) + member * workspace.scratch_size
    plain = top + 3 * LANES
    plain_sums = plain + width + LANES
    recent = plain_sums + 6 * width
    tallies, alphas = (
        recent + RECENT * recent_stride(route),
        row_of(workspace.alphas, worker) + member * workspace.alphas_size,
    )
    return Scratch(
        top, top + LANES, plain, plain_sums, plain_sums + width, plain_sums + 2 * width, recent, tallies, alphas
    )
