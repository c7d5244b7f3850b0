"""The forward-backward kernel."""

from math import inf, isfinite, isnan, nan
from typing import NamedTuple

import numpy as np

from avsr_torch.hmm.kernels.cpu import dense, steps
from avsr_torch.hmm.kernels.cpu.launch import inlined, kernel
from avsr_torch.hmm.kernels.cpu.plan import Plan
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
from avsr_torch.hmm.kernels.cpu.sweep import alpha_at, multiply_tile, prepare_transition, sweep_forward
from avsr_torch.hmm.kernels.cpu.views import (
    Batch,
    Route,
    Tile,
    fill,
    frames_of,
    next_tile,
    prefetch_scores,
    route_of,
    store_states,
)
from avsr_torch.hmm.kernels.cpu.workspace import RECENT, Scratch, Workspace, recent_stride, scratch_of

# Counts are summed in two stages, or on long sequences float32 would drop the small ones. A multiple of RECENT.
_FRAMES_PER_TALLY = 512


class Results(NamedTuple):
    log_totals: np.ndarray  # [B]
    of_states: np.ndarray  # [B, T, S]
    of_arcs: np.ndarray  # [B, A], zeros at first; or [B, 0] if not wanted
    unfiltered: np.ndarray  # [0, 0, 0]


@inlined
def beta_at(scratch: Scratch, route: Route, step: int) -> Pointer:
    """Return the row for the frame that is `step` before the last."""
    return scratch.betas + (step & 1) * 2 * route.blocks * LANES


@inlined
def move_tallies(route: Route, tallies: Pointer, of_arcs: Pointer) -> None:
    for lane in range(route.slots * LANES):
        if route.arcs[lane] >= 0:
            of_arcs[route.arcs[lane]] += tallies[lane]
        tallies[lane] = 0


@inlined
def _tally_arcs(route: Route, scratch: Scratch, step: int, last: bool, scale: Vector, counts: Pointer) -> None:
    """Divide each node's posterior among the arcs that leave it, in proportion to what they gave its beta."""
    beta, later = beta_at(scratch, route, step), beta_at(scratch, route, step - 1)
    recent = scratch.recent + (step - 1) % RECENT * recent_stride(route)
    for block in range(route.blocks):
        reciprocal, exponent = steps.sums_of(route, later, beta, block)
        factor = load(scratch.products + block * LANES) * scale * reciprocal
        if route.dense:
            safe = dense.is_safe(route, scratch.plain_sums, block)
            store(recent + block * LANES, factor if safe else full(factor, 0.0))
            store(recent + (route.blocks + block) * LANES, load(scratch.plain + block * LANES))
            if safe:
                continue
        for slot in range(route.starts[block], route.starts[block + 1]):
            tally = scratch.tallies + slot * LANES
            store(tally, multiply_add(steps.share_of(route, later, block, slot, exponent), factor, load(tally)))
    if route.dense and (last or step % RECENT == 0):
        dense.tally_arcs(route, scratch.recent, recent_stride(route), (step - 1) % RECENT + 1, scratch.tallies)
    if last or step % _FRAMES_PER_TALLY == 0:
        move_tallies(route, scratch.tallies, counts)


@inlined
def _sweep_backward(
    batch: Batch, tile: Tile, route: Route, workspace: Workspace, worker: int, results: Results
) -> None:
    num_states, members = batch.log_initial.shape[1], tile.size
    for step in range(tile.lengths[0]):
        while step >= tile.lengths[members - 1]:
            members -= 1
        multiply_tile(route, workspace, worker, members, step)
        for member in range(members):
            sequence, scratch = tile.sequences[member], scratch_of(workspace, worker, member, route)
            if not isfinite(results.log_totals[sequence]):
                continue
            t, beta, later = (
                tile.lengths[member] - 1 - step,
                beta_at(scratch, route, step),
                beta_at(scratch, route, step - 1),
            )
            shift = load(scratch.top) if step > 0 else full(beta, 0.0)
            if step > 0:
                steps.transition(route, later, shift, beta, scratch.plain_sums)
            total, _ = steps.overlap(route, alpha_at(workspace, scratch, route, t), beta, later, scratch.products)
            scale, posteriors = full(total, 1.0) / total, row_of(results.of_states, sequence) + t * num_states
            for at in range(0, route.state_blocks * LANES, LANES):
                store_states(posteriors, num_states, at, load(scratch.products + at) * scale)
                # The hardware prefetcher misses rows that are read from last to first.
                prefetch_to_write(posteriors + (at - 2 * num_states))
                prefetch(alpha_at(workspace, scratch, route, t - 2) + at)
                prefetch(alpha_at(workspace, scratch, route, t - 2) + route.blocks * LANES + at)
                prefetch_scores(frames_of(batch, sequence), t - 2, at)
            if step > 0 and results.of_arcs.shape[1]:
                _tally_arcs(route, scratch, step, t == 0, scale, row_of(results.of_arcs, sequence))
            prepare_transition(
                route, scratch, beta, steps.emit(route, frames_of(batch, sequence), t, beta, shift, shift)[0]
            )


@inlined
def fill_unswept(sequence: int, length: int, route: Route, results: Results) -> None:
    """Fill in what the backward sweep skips: the frames past the length, and all of a sequence with no finite total."""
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
    workspace: Workspace,
    results: Results,
) -> None:
    check, loaded = full(row_of(batch.scores, 0), -inf), False
    tile = next_tile(batch, tickets, worker, workspace.tile)
    while tile.size > 0:
        ahead = route_of(forward_plan, tile.sequences[0], row_of(workspace.forward_weights, worker))
        back = route_of(backward_plan, tile.sequences[0], row_of(workspace.backward_weights, worker))
        if not loaded:
            for route in ahead, back:
                check, loaded = steps.load_weights(route, row_of(batch.log_arcs, tile.sequences[0])), batch.shared
        sweep_forward(batch, tile, ahead, check, workspace, worker, results.log_totals, results.unfiltered)
        _sweep_backward(batch, tile, back, workspace, worker, results)
        for member in range(tile.size):
            fill_unswept(tile.sequences[member], tile.lengths[member], back, results)
        tile = next_tile(batch, tickets, worker, workspace.tile)
