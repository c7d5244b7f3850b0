"""A graph's arcs as the kernels read them, and the kernel that suits them.

A leading size of 2 is the direction: forward, where a node owns its incoming arcs, then backward.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from triton import next_power_of_2

# The largest table, in bytes of weights, that 16 warps keep on chip.
RESIDENT_BYTES = 1 << 16
# How many float32 arcs the streamed sweep takes at a time.
STREAMED_TILE = 4096


class ArcLists(NamedTuple):
    """The arcs sorted by their owner, then by index. An arc's place in that order is its *position*."""

    arcs: Tensor  # [2, G, A] int64: the arc at each position; padding arcs come first, and have no owner
    neighbours: Tensor  # [2, G, A] int32: the node at its other end
    starts: Tensor  # [2, G, S + J + 1] int32: node n owns positions starts[n] to starts[n + 1] - 1
    state_degrees: list[int]  # [2]: the most arcs that a state owns
    junction_degrees: list[int]  # [2]


class Tiling(NamedTuple):
    """The compile-time sizes of a sweep, all powers of two. The first four are 0 for a streamed one."""

    NODES: int  # at least S + J
    DEPTH: int  # at least a state's degree
    JUNCTIONS: int  # at least J
    JUNCTION_DEPTH: int  # at least a junction's degree
    TILE: int  # how many cells a loop over memory takes at a time
    num_warps: int


def list_arcs(source: Tensor, target: Tensor, num_states: int, num_junctions: int) -> ArcLists:
    """Sort the arcs for both directions. This waits for the device once, to learn the largest degrees."""
    ends = torch.stack([target, source]).int()
    owners, arcs = ends.sort(stable=True)
    nodes = torch.arange(num_states + num_junctions + 1, dtype=torch.int32, device=source.device)
    starts = torch.searchsorted(owners, nodes.expand(2, len(source), -1).contiguous(), out_int32=True)
    neighbours = ends.flip(0).gather(2, arcs)
    # The zeros give a graph with no junctions, or a batch of no graphs, a largest degree.
    degrees = torch.nn.functional.pad(starts.diff(), (0, 1, 0, 1)).amax(1)
    largest = torch.stack([degrees[:, :num_states].amax(1), degrees[:, num_states:].amax(1)])
    return ArcLists(arcs, neighbours, starts, *largest.tolist())


def in_position(lists: ArcLists, per_arc: Tensor, directions: int) -> Tensor:
    """Reorder one value for each arc [G, A] by position: [directions, G, A]."""
    shape = directions, max(len(per_arc), lists.arcs.shape[1]), -1
    return per_arc.expand(shape).gather(2, lists.arcs[:directions].expand(shape))


def schedule(lists: ArcLists, num_states: int) -> Tensor:
    """Return each node's number, start and degree [2, G, 3, S + J]: junctions, then states, each by falling degree."""
    degrees = lists.starts.diff()
    keys = degrees.long()
    keys[..., num_states:] += 1 << 32
    nodes = keys.argsort(descending=True, stable=True)
    return torch.stack([nodes.int(), lists.starts.gather(2, nodes), degrees.gather(2, nodes)], 2)


def node_type(dtype: torch.dtype, directions: int) -> torch.dtype:
    """Return the type of the nodes' scores, given that of the inputs.

    The states that matter may be far behind a frame's best, where float32 is coarse. A total loses only its last digits
    to that, but posteriors are differences of such scores, and on a long chain would be off by 1e-2.
    """
    return torch.float64 if directions == 2 else dtype


def choose_tiling(lists: ArcLists, num_states: int, directions: int, dtype: torch.dtype, may_reside: bool) -> Tiling:
    """Keep the graph in registers if its tables fit there, padded to the largest degree."""
    num_nodes = lists.starts.shape[2] - 1
    nodes, junctions = next_power_of_2(max(num_nodes, 2)), next_power_of_2(num_nodes - num_states)
    depth, junction_depth = (
        next_power_of_2(max(2, *degrees[:directions])) for degrees in (lists.state_degrees, lists.junction_degrees)
    )
    # Whatever its degree, a node needs about as many registers as three arcs do.
    entries = nodes * max(depth, 3) + junctions * junction_depth
    itemsize = node_type(dtype, directions).itemsize
    if not may_reside or entries * dtype.itemsize > RESIDENT_BYTES:
        tile = STREAMED_TILE * 4 // itemsize
        tile = tile if lists.arcs.shape[2] > tile else max(tile // 4, 16)
        return Tiling(0, 0, 0, 0, tile, max(tile * itemsize // 1024, 1))
    # Few warps make cheap barriers: two nodes a thread, unless the table needs more threads' registers.
    warps = min(max(nodes // 64, next_power_of_2(entries * itemsize) // 4096, 1), 16)
    return Tiling(nodes, depth, junctions, junction_depth, 128 * warps, warps)
