"""The sweep of a graph that fits in one program's registers. It reads back nothing that it has stored."""

import triton
import triton.language as tl

from avsr_torch.hmm.kernels.cuda.frame import INF, Sweep, columns_of, exp, finite, frame_at, largest, record, spoils


@triton.jit
def _load_table(
    sweep: Sweep, starts: tl.tensor, first: tl.tensor, end: tl.tensor, WIDTH: tl.constexpr, DEPTH: tl.constexpr
) -> tuple:
    """Return the neighbours and weights [DEPTH * WIDTH] of nodes `first` to `end` - 1, and their starts [WIDTH]."""
    entries = tl.arange(0, DEPTH * WIDTH)
    owners = first + entries % WIDTH
    positions = tl.load(starts + owners, owners < end, 0) + entries // WIDTH
    used = positions < tl.load(starts + owners + 1, owners < end, 0)
    nodes = first + tl.arange(0, WIDTH)
    return (
        tl.load(sweep.neighbours + positions, used, 0),
        tl.load(sweep.log_weights + positions, used, -INF),
        tl.load(starts + nodes, nodes < end, 0),
    )


@triton.jit
def _collect(
    log_nodes: tl.tensor, table: tl.tuple, WIDTH: tl.constexpr, DEPTH: tl.constexpr, BEST: tl.constexpr
) -> tuple:
    """Return each node's sum over its arcs; or with BEST its maximum, and the last position that gives it."""
    neighbours, log_weights, positions = table
    terms = tl.reshape(tl.gather(log_nodes, neighbours, 0) + log_weights, (DEPTH, WIDTH))
    top = tl.max(terms, 0)
    if BEST:
        slots = tl.max(tl.where(terms == top[None, :], tl.arange(0, DEPTH)[:, None], 0), 0)
        positions = tl.where(top > -INF, positions + slots, -1)
    else:
        top += tl.log(tl.sum(exp(terms - finite(top)[None, :], log_weights.dtype), 0))
    return top, positions


@triton.jit
def run_resident(
    sweep: Sweep,
    starts: tl.tensor,
    NODES: tl.constexpr,
    DEPTH: tl.constexpr,
    JUNCTIONS: tl.constexpr,
    JUNCTION_DEPTH: tl.constexpr,
    BEST: tl.constexpr,
) -> tuple:
    """Return the offset of the last frame's `log_nodes`, and 1 if a score spoils the sequence."""
    nodes = tl.arange(0, NODES)
    is_state = nodes < sweep.num_states
    columns = columns_of(sweep, nodes)
    state_table = _load_table(sweep, starts, 0, sweep.num_states, NODES, DEPTH)
    if JUNCTIONS > 0:
        junction_table = _load_table(sweep, starts, sweep.num_states, sweep.num_nodes, JUNCTIONS, JUNCTION_DEPTH)
        as_junction = (nodes - sweep.num_states) & (JUNCTIONS - 1)
    log_nodes = tl.load(sweep.log_start + nodes, is_state, -INF).to(sweep.log_nodes.dtype.element_ty)
    log_offset = tl.full((), 0, tl.float64)
    spoiled = tl.full((NODES,), 0, tl.int32)

    # A frame takes less time than a read from memory, so the scores are fetched several frames ahead.
    for step in tl.range(sweep.length, num_stages=4):
        frame = frame_at(sweep, step)
        scores = tl.load(sweep.scores + frame * sweep.num_columns + columns, is_state, 0.0)
        spoiled |= spoils(scores)
        if JUNCTIONS > 0:
            log_junctions, into_junctions = _collect(log_nodes, junction_table, JUNCTIONS, JUNCTION_DEPTH, BEST)
            log_nodes = tl.where(is_state, log_nodes, tl.gather(log_junctions, as_junction, 0))
        entering, positions = _collect(log_nodes, state_table, NODES, DEPTH, BEST)
        crossed = sweep.resumed | (step > 0)
        entering = tl.where(is_state & ~crossed, log_nodes, entering)
        shift = largest((entering + scores).to(scores.dtype))
        log_offset += shift.to(tl.float64)
        # The shift meets the scores first: where both are large, their difference is exact.
        log_nodes = tl.where(is_state, entering + (scores.to(entering.dtype) - finite(shift)), log_nodes)
        if BEST:
            if JUNCTIONS > 0:
                positions = tl.where(is_state, positions, tl.gather(into_junctions, as_junction, 0))
            record(sweep, frame, nodes, tl.where(crossed, positions, -1), entering)
        else:
            record(sweep, frame, nodes, log_nodes, entering)

    tl.store(sweep.log_nodes + nodes, log_nodes, is_state)
    return log_offset, tl.max(spoiled, 0)
