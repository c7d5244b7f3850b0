"""Following backpointers."""

from typing import Any, NamedTuple

import numpy as np

from avsr_torch.hmm.kernels.cpu.launch import inlined, kernel
from avsr_torch.hmm.kernels.cpu.simd import Pointer, prefetch, prefetch_to_write, row_of
from avsr_torch.hmm.kernels.cpu.views import fill


class Pointers(NamedTuple):
    """One sequence's backpointers, and the arcs that they name."""

    rows: Pointer
    width: int
    num_states: int
    first_junction: int  # its place in a row
    source: Pointer
    num_arcs: int


@inlined
def _step_back(pointers: Pointers, t: int, place: int) -> tuple[int, int]:
    """Return the arc into the node at a place in frame t's row, and the node that it comes from; or -1 twice."""
    arc: Any = np.int64(pointers.rows[t * pointers.width + place])
    return (arc, pointers.source[arc]) if np.uint64(arc) < np.uint64(pointers.num_arcs) else (-1, -1)


@inlined
def trace(pointers: Pointers, state: int, length: int, frames: int, states: Pointer, arcs: Pointer) -> None:
    """Write the path that ends in `state`, and -1 wherever there is none."""
    t = length - 1
    while t >= 0 and 0 <= state < pointers.num_states:
        prefetch(pointers.rows + (t - 8) * pointers.width + state)
        prefetch_to_write(states + (t - 64))
        prefetch_to_write(arcs + 2 * (t - 64))
        states[t], arcs[2 * t] = state, -1
        arcs[2 * t + 1], state = _step_back(pointers, t, state)
        if state >= pointers.num_states:
            arcs[2 * t], state = _step_back(pointers, t, pointers.first_junction + state - pointers.num_states)
        t -= 1
    for first, end in (np.int64(0), t + 1), (length, frames):
        fill(states + first, end - first, -1)
        fill(arcs + 2 * first, 2 * (end - first), -1)


@inlined
def export(pointers: Pointers, length: int, frames: int, num_nodes: int, backpointers: Pointer) -> None:
    """Copy pointers into rows that have no gap between states and junctions."""
    for t in range(length):
        row, exported = pointers.rows + t * pointers.width, backpointers + t * num_nodes
        for state in range(pointers.num_states):
            exported[state] = row[state]
        for junction in range(num_nodes - pointers.num_states):
            exported[pointers.num_states + junction] = row[pointers.first_junction + junction]
    fill(backpointers + length * num_nodes, (frames - length) * num_nodes, -1)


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
        pointers = Pointers(rows, width, num_states, num_states, own_source, source.shape[1])
        trace(
            pointers, last_states[sequence], lengths[sequence], frames, row_of(states, sequence), row_of(arcs, sequence)
        )
