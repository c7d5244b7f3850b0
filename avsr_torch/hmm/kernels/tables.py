"""Tables derived from a graph's arcs, built once for each structure."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

Table = TypeVar("Table")

# Custom ops take only tensors, so a structure's tables are found through its `source` tensor and die with it.
_tables = WeakTensorKeyDictionary()


def keep_tables(source: Tensor) -> None:
    """Promise that the structure that owns `source` never changes, which lets `cached` keep its tables."""
    _tables[source] = {}


def cached(
    build: Callable[[Tensor, Tensor, int, int], Table],
    source: Tensor,
    target: Tensor,
    num_states: int,
    num_junctions: int,
) -> Table:
    """Return `build(source, target, num_states, num_junctions)`, which must keep no reference to `source`."""
    tables: dict[Any, Table] = _tables.get(source, {})
    if build not in tables:
        tables[build] = build(source, target, num_states, num_junctions)
    return tables[build]


class PaddedTable(NamedTuple):
    """The arcs at one end of every node, in int32 and in the order of their indices.

    States have a table padded to their largest degree K. Junctions, whose degree grows with the vocabulary, have
    segments of one list instead. A neighbour is the node at the arc's other end. Padding is arc -1, neighbour 0.
    """

    state_arcs: Tensor  # [G, K, S]
    state_neighbours: Tensor  # [G, K, S]
    junction_arcs: Tensor  # [G, M]
    junction_neighbours: Tensor  # [G, M]
    junction_starts: Tensor  # [G, J + 1]: junction j owns entries starts[j] to starts[j + 1] - 1


def padded_tables(
    source: Tensor, target: Tensor, num_states: int, num_junctions: int
) -> tuple[PaddedTable, PaddedTable]:
    """Return the tables of incoming and of outgoing arcs. This waits for the device, to learn K and M."""
    return _group(target, source, num_states, num_junctions), _group(source, target, num_states, num_junctions)


def _group(node: Tensor, neighbour: Tensor, num_states: int, num_junctions: int) -> PaddedTable:
    num_nodes, device = num_states + num_junctions, node.device
    # One more padding arc, which sorts last, gives every empty entry something to point at.
    node, neighbour = (torch.nn.functional.pad(end, (0, 1), value=-1) for end in (node, neighbour))
    node, order = node.where(node >= 0, num_nodes).sort(stable=True)
    starts = torch.searchsorted(node, torch.arange(num_nodes + 1, device=device).repeat(len(node), 1))

    def entries(first: Tensor, end: Tensor) -> tuple[Tensor, Tensor]:
        position = first[:, None] + torch.arange(max(int((end - first).max()), 1), device=device)[:, None]
        used = position < end[:, None]  # [G, longest, segments]
        arcs = order.gather(1, position.where(used, 0).flatten(1))
        return arcs.view_as(used).where(used, -1).int(), neighbour.gather(1, arcs).view_as(used).where(used, 0).int()

    first_junction = starts[:, num_states : num_states + 1]
    junction_arcs, junction_neighbours = entries(first_junction, starts[:, -1:])
    return PaddedTable(
        *entries(starts[:, :num_states], starts[:, 1 : num_states + 1]),
        junction_arcs[..., 0],
        junction_neighbours[..., 0],
        (starts[:, num_states:] - first_junction).int(),
    )
