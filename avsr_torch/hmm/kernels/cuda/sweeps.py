"""The one kernel that loops over time: a program for each sequence and direction, all in one launch."""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from avsr_torch.hmm.kernels.cuda import plan
from avsr_torch.hmm.kernels.cuda.frame import INF, Sweep, accumulate, log_sum, spoils
from avsr_torch.hmm.kernels.cuda.launch import batch_stride, kernel, launch
from avsr_torch.hmm.kernels.cuda.resident import run_resident
from avsr_torch.hmm.kernels.cuda.streamed import Workspace, run_streamed
from avsr_torch.hmm.kernels.interface import Trellis
from avsr_torch.hmm.kernels.tables import cached


class Swept(NamedTuple):
    """What the sweeps leave. Frames past a length are not written, and each frame has an offset of its own."""

    log_totals: Tensor  # [B] float64: the log-likelihood, or the best path's score
    history: Tensor  # [kept, B, T, S + J]: see `Sweep.history`; for best paths, each node's best position or -1
    log_betas: Tensor  # [B, T, S], after a backward sweep
    log_last: Tensor  # [B, S]: the last frame's states
    last_states: Tensor  # [B]: where the best path ends, or -1
    value_history: Tensor  # [2, B, T, S + J], if values were given
    lists: plan.ArcLists


@triton.jit
def _any_spoils(log_values: tl.tensor, first: tl.tensor, end: tl.tensor, TILE: tl.constexpr) -> tl.tensor:
    spoiled = tl.full((TILE,), 0, tl.int32)
    for done in range(first, end, TILE):
        cells = done + tl.arange(0, TILE)
        spoiled |= spoils(tl.load(log_values + cells, cells < end, 0.0))
    return tl.max(spoiled, 0)


@triton.jit
def _finish(sweep: Sweep, log_final: tl.tensor, TILE: tl.constexpr, BEST: tl.constexpr) -> tuple:
    """Apply the final weights. Return the sum over the states; or with BEST the maximum, and its first state."""
    tops = tl.full((TILE,), -INF, sweep.log_nodes.dtype.element_ty)
    totals = tl.full((TILE,), 0, log_final.dtype.element_ty)
    winners = tl.full((TILE,), 0, tl.int32)
    for first in range(0, sweep.num_states, TILE):
        states = first + tl.arange(0, TILE)
        real = states < sweep.num_states
        terms = tl.load(sweep.log_nodes + states, real, -INF) + tl.load(log_final + states, real, 0.0)
        winners = tl.where(terms > tops, states, winners)
        tops, totals, _old, _new = accumulate(tops, totals, terms)
    total = tl.max(tops, 0) if BEST else log_sum(tops, totals, 0)
    return total, tl.min(tl.where(tops == total, winners, sweep.num_states), 0)


@kernel
def _sweeps(
    scores: tl.tensor,
    lengths: tl.tensor,
    resumed: tl.tensor,
    columns: tl.tensor,
    log_initial: tl.tensor,
    log_final: tl.tensor,
    log_weights: tl.tensor,
    neighbours: tl.tensor,
    starts: tl.tensor,
    schedule: tl.tensor,
    state_values: tl.tensor,
    arc_values: tl.tensor,
    log_nodes: tl.tensor,
    log_totals: tl.tensor,
    history: tl.tensor,
    log_betas: tl.tensor,
    last_states: tl.tensor,
    value_history: tl.tensor,
    frames: tl.tensor,
    num_columns: tl.tensor,
    num_states: tl.tensor,
    num_nodes: tl.tensor,
    num_arcs: tl.tensor,
    num_graphs: tl.tensor,
    num_weightings: tl.tensor,
    columns_stride: tl.tensor,
    initial_stride: tl.tensor,
    final_stride: tl.tensor,
    kept: tl.tensor,
    may_resume: tl.tensor,
    NODES: tl.constexpr,
    DEPTH: tl.constexpr,
    JUNCTIONS: tl.constexpr,
    JUNCTION_DEPTH: tl.constexpr,
    TILE: tl.constexpr,
    BEST: tl.constexpr,
    VALUES: tl.constexpr,
) -> None:
    sequence, direction = tl.program_id(0).to(tl.int64), tl.program_id(1).to(tl.int64)
    program = direction * tl.num_programs(0) + sequence
    graph = direction * num_graphs + sequence % num_graphs
    starts += graph * (num_nodes + 1)
    log_initial += sequence * initial_stride
    log_final += sequence * final_stride
    sweep = Sweep(
        scores + sequence * frames * num_columns,
        columns + sequence * columns_stride,
        log_final if direction == 1 else log_initial,
        neighbours + graph * num_arcs,
        log_weights + (direction * num_weightings + sequence % num_weightings) * num_arcs,
        history + program * frames * num_nodes,
        log_betas + sequence * frames * num_states,
        log_nodes + program * (4 if VALUES else 2) * num_nodes,
        tl.load(lengths + sequence).to(tl.int32),
        num_columns,
        num_states,
        num_nodes,
        columns_stride >= 0,
        direction < kept,
        direction == 1,
        tl.load(resumed + sequence, may_resume != 0, 0) != 0,
    )
    if NODES > 0:
        log_offset, spoiled = run_resident(sweep, starts, NODES, DEPTH, JUNCTIONS, JUNCTION_DEPTH, BEST)
    else:
        workspace = Workspace(
            schedule + graph * 3 * num_nodes,
            sweep.log_nodes + 2 * num_nodes,
            state_values + sequence * frames * num_states,
            arc_values + program * num_arcs,
            value_history + program * frames * num_nodes,
        )
        log_offset, spoiled = run_streamed(sweep, workspace, TILE, BEST, VALUES)
    tl.debug_barrier()  # `_finish` reads the nodes that other threads stored

    if direction == 0:
        spoiled |= _any_spoils(sweep.log_weights, tl.load(starts), num_arcs, TILE)
        spoiled |= _any_spoils(log_initial, 0, num_states, TILE) | _any_spoils(log_final, 0, num_states, TILE)
        log_end, last_state = _finish(sweep, log_final, TILE, BEST)
        log_total = tl.where(spoiled != 0, float("nan"), log_offset + log_end.to(tl.float64))
        tl.store(log_totals + sequence, tl.where(sweep.length > 0, log_total, 0.0))
        if BEST:
            tl.store(last_states + sequence, tl.where(log_total > -INF, last_state, -1))


def run_sweeps(
    trellis: Trellis, directions: int, kept: int, best: bool = False, values: tuple[Tensor, Tensor] | None = None
) -> Swept:
    """Sweep forward, or in both `directions`, and keep the history of the first `kept`.

    `best` takes maxima in place of sums. `values` are the state and arc values of `Backend.covariances`.
    """
    scores, num_states = trellis.scores, trellis.log_initial.shape[1]
    (size, frames, num_columns), (num_graphs, num_arcs) = scores.shape, trellis.source.shape
    num_nodes = num_states + trellis.num_junctions
    lists = cached(plan.list_arcs, trellis.source, trellis.target, num_states, trellis.num_junctions)
    dtype = plan.node_type(scores.dtype, directions)
    tiling = plan.choose_tiling(lists, num_states, directions, scores.dtype, may_reside=values is None)
    log_weights = plan.in_position(lists, trellis.log_arcs, directions)

    unused = scores.new_empty(0)
    log_nodes = scores.new_empty(directions, size, 4 if values else 2, num_nodes, dtype=dtype)
    swept = Swept(
        log_totals=scores.new_empty(size, dtype=torch.float64),
        history=scores.new_empty(kept, size, frames, num_nodes, dtype=torch.int32 if best else dtype),
        log_betas=log_nodes.new_empty(size, frames, num_states) if directions == 2 else unused,
        log_last=log_nodes[0, :, 0, :num_states],
        last_states=trellis.lengths.new_empty(size) if best else unused,
        value_history=scores.new_empty(2, size, frames, num_nodes) if values else unused,
        lists=lists,
    )
    launch(
        _sweeps,
        (size, directions),
        scores,
        trellis.lengths,
        unused.view(torch.bool) if trellis.resumed is None else trellis.resumed,
        trellis.lengths if trellis.columns is None else trellis.columns,  # unread if the stride below is -1
        trellis.log_initial,
        trellis.log_final,
        log_weights,
        lists.neighbours,
        lists.starts,
        unused if tiling.NODES else plan.schedule(lists, num_states),
        *((values[0], plan.in_position(lists, values[1], 2)) if values else (unused, unused)),
        log_nodes,
        swept.log_totals,
        swept.history,
        swept.log_betas,
        swept.last_states,
        swept.value_history,
        *(frames, num_columns, num_states, num_nodes, num_arcs, num_graphs, log_weights.shape[1]),
        -1 if trellis.columns is None else batch_stride(trellis.columns),
        batch_stride(trellis.log_initial),
        batch_stride(trellis.log_final),
        kept,
        int(trellis.resumed is not None),
        **tiling._asdict(),
        BEST=best,
        VALUES=values is not None,
    )
    return swept
