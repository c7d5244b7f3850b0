"""The CPU back end: Numba kernels, with vector lanes across states and threads across sequences.

This module allocates and launches; `interface.Backend` documents each function.
"""

import numpy as np
import torch
from torch import Tensor

from avsr_torch.hmm.kernels.cpu import paths, sums
from avsr_torch.hmm.kernels.cpu.launch import count_workers, launch
from avsr_torch.hmm.kernels.cpu.plan import Plan, count_blocks, plan_backward, plan_forward
from avsr_torch.hmm.kernels.cpu.simd import LANES
from avsr_torch.hmm.kernels.cpu.steps import VECTORS_PER_SLOT
from avsr_torch.hmm.kernels.cpu.views import Batch
from avsr_torch.hmm.kernels.interface import Trellis
from avsr_torch.hmm.kernels.reference import covariances
from avsr_torch.hmm.kernels.tables import cached

_CACHE_LINE = 64
_NOT_RESUMED, _NOT_TIED = np.zeros(1, np.bool_), np.zeros((1, 0), np.int32)


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.numpy(force=True)


def _batch(trellis: Trellis) -> Batch:
    columns = _NOT_TIED
    if trellis.columns is not None:
        size, num_states = trellis.columns.shape
        columns = np.full((size, count_blocks(num_states) * LANES), -1, np.int32)
        columns[:, :num_states] = _array(trellis.columns)
    resumed = _NOT_RESUMED if trellis.resumed is None else _array(trellis.resumed)
    shared = trellis.log_arcs.shape[0] == trellis.source.shape[0] == 1
    return Batch._make((*map(_array, trellis[:5]), resumed, columns, shared))


def _plan(trellis: Trellis, backward: bool = False) -> Plan:
    build = plan_backward if backward else plan_forward
    return cached(build, trellis.source, trellis.target, trellis.log_initial.shape[1], trellis.num_junctions)


def _sizes(plan: Plan) -> tuple[int, int]:
    """Return the number of blocks and the most slots that any graph has."""
    return plan.diagonal.shape[1], plan.tails.shape[1]


def _count_workers(batch: Batch, plan: Plan) -> int:
    size, frames, _ = batch.scores.shape
    blocks, slots = _sizes(plan)
    return count_workers(size, size * frames * (4 * blocks + slots))


def _vectors(workers: int, count: int, dtype: np.typing.DTypeLike, zeros: bool = False) -> np.ndarray:
    """Allocate `count` vectors for each worker, on cache lines, with a margin that kernels may read."""
    size = workers * (count + 1) * LANES
    memory = (np.zeros if zeros else np.empty)(size + 2 * LANES, dtype)
    start = LANES + -memory.__array_interface__["data"][0] % _CACHE_LINE // memory.itemsize
    return memory[start : start + size].reshape(workers, -1)


def _room(batch: Batch, workers: int, rows: int, ahead: Plan, back: Plan | None) -> sums.Room:
    dtype, (blocks, forward_slots) = batch.scores.dtype, _sizes(ahead)
    backward_slots = 0 if back is None else _sizes(back)[1]
    return sums.Room(
        alphas=_vectors(workers, 2 * blocks * rows, dtype),
        betas=_vectors(workers, 4 * blocks, dtype),
        products=_vectors(workers, blocks, dtype),
        plain=_vectors(workers, blocks, dtype, zeros=True),
        forward_weights=_vectors(workers, VECTORS_PER_SLOT * forward_slots + blocks, dtype),
        backward_weights=_vectors(workers, VECTORS_PER_SLOT * backward_slots + blocks, dtype),
        tallies=_vectors(workers, backward_slots, dtype, zeros=True),
    )


def _output(trellis: Trellis, *shape: int, dtype: torch.dtype | None = None) -> Tensor:
    return trellis.scores.new_empty((trellis.scores.shape[0], *shape), dtype=dtype)


def prepare(source: Tensor, target: Tensor, num_states: int, num_junctions: int) -> None:
    """Nothing waits on the CPU, so plans are made on first use."""


def forward(trellis: Trellis, keep: bool) -> tuple[Tensor, Tensor]:
    batch, plan = _batch(trellis), _plan(trellis)
    workers = _count_workers(batch, plan)
    log_totals = _output(trellis, dtype=torch.float64)
    log_filtered = _output(trellis, batch.scores.shape[1] if keep else 0, batch.log_initial.shape[1])
    room = _room(batch, workers, 2, plan, None)
    launch(sums.forward, workers, batch, plan, room, log_totals.numpy(), log_filtered.numpy())
    return log_totals, log_filtered


def forward_backward(trellis: Trellis, count: bool) -> tuple[Tensor, Tensor, Tensor]:
    batch, ahead, back = _batch(trellis), _plan(trellis), _plan(trellis, backward=True)
    workers, (size, frames, _) = _count_workers(batch, ahead), batch.scores.shape
    log_totals, posteriors = _output(trellis, dtype=torch.float64), _output(trellis, frames, batch.log_initial.shape[1])
    counts = np.zeros((size, trellis.source.shape[1] if count else 0))
    room, unfiltered = _room(batch, workers, frames, ahead, back), np.empty((0, 0, 0), batch.scores.dtype)
    launch(
        sums.forward_backward,
        workers,
        batch,
        ahead,
        back,
        room,
        log_totals.numpy(),
        unfiltered,
        posteriors.numpy(),
        counts,
    )
    return log_totals, posteriors, torch.from_numpy(counts).to(posteriors.dtype)


def _viterbi(trellis: Trellis, whole: bool) -> tuple[Tensor, ...]:
    batch, plan = _batch(trellis), _plan(trellis)
    workers, (blocks, slots) = _count_workers(batch, plan), _sizes(plan)
    frames, num_states, dtype = batch.scores.shape[1], batch.log_initial.shape[1], batch.scores.dtype
    results = (
        _output(trellis, dtype=torch.float64),
        _output(trellis, frames if whole else 0, dtype=torch.int64),
        _output(trellis, frames if whole else 0, 2, dtype=torch.int64),
        _output(trellis, 0 if whole else frames, num_states + trellis.num_junctions, dtype=torch.int32),
        _output(trellis, num_states),
    )
    room = paths.Room(
        _vectors(workers, 2 * blocks, dtype),
        _vectors(workers, slots, dtype),
        _vectors(workers, frames * blocks, np.int32),
    )
    launch(paths.viterbi, workers, batch, plan, _array(trellis.source), room, paths.Results._make(map(_array, results)))
    return results


def viterbi(trellis: Trellis) -> tuple[Tensor, Tensor, Tensor]:
    score, states, arcs, _, _ = _viterbi(trellis, whole=True)
    return score, states, arcs


def viterbi_forward(trellis: Trellis) -> tuple[Tensor, Tensor, Tensor]:
    log_offset, _, _, backpointers, log_scores = _viterbi(trellis, whole=False)
    return backpointers, log_scores, log_offset


def backtrace(
    backpointers: Tensor, source: Tensor, last_states: Tensor, lengths: Tensor, num_states: int
) -> tuple[Tensor, Tensor]:
    states, arcs = source.new_empty(backpointers.shape[:2]), source.new_empty(*backpointers.shape[:2], 2)
    paths.backtrace(
        *map(_array, (backpointers, source, last_states, lengths)), num_states, states.numpy(), arcs.numpy()
    )
    return states, arcs
