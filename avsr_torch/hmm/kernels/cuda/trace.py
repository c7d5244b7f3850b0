"""Following backpointers: a program for each sequence."""

import triton
import triton.language as tl
from torch import Tensor

from avsr_torch.hmm.kernels.cuda.launch import batch_stride, kernel, launch


@triton.jit
def _step_back(cell: tl.tensor, wanted: tl.tensor, source: tl.tensor, num_arcs: tl.tensor) -> tuple:
    """Return a backpointer and the node that it comes from; both are -1 unless it is wanted and in range."""
    pointer = tl.load(cell, wanted, -1)
    found = (pointer >= 0) & (pointer < num_arcs)
    return tl.where(found, pointer, -1), tl.load(source + pointer, found, -1).to(tl.int64)


@kernel
def _trace(
    backpointers: tl.tensor,
    source: tl.tensor,
    last_states: tl.tensor,
    lengths: tl.tensor,
    states: tl.tensor,
    pointers: tl.tensor,
    frames: tl.tensor,
    num_states: tl.tensor,
    num_nodes: tl.tensor,
    num_arcs: tl.tensor,
    graph_stride: tl.tensor,
) -> None:
    sequence = tl.program_id(0).to(tl.int64)
    source += sequence * graph_stride
    length = tl.load(lengths + sequence)
    state = tl.load(last_states + sequence)
    for step in range(length):
        row = sequence * frames + length - 1 - step
        found = (state >= 0) & (state < num_states)
        tl.store(states + row, tl.where(found, state, -1))
        into_state, state = _step_back(backpointers + row * num_nodes + state, found, source, num_arcs)
        tl.store(pointers + 2 * row + 1, into_state)
        if state >= num_states:
            cell = backpointers + row * num_nodes + state
            into_junction, state = _step_back(cell, state < num_nodes, source, num_arcs)
            tl.store(pointers + 2 * row, into_junction)


def backtrace(
    backpointers: Tensor, source: Tensor, last_states: Tensor, lengths: Tensor, num_states: int
) -> tuple[Tensor, Tensor]:
    size, frames, num_nodes = backpointers.shape
    states, pointers = lengths.new_full((size, frames), -1), lengths.new_full((size, frames, 2), -1)
    launch(
        _trace,
        (size,),
        *(backpointers, source.contiguous(), last_states, lengths, states, pointers),
        *(frames, num_states, num_nodes, source.shape[1], batch_stride(source)),
        num_warps=1,
    )
    return states, pointers
