"""Tables derived from a graph's arcs, built once for each structure."""

from collections.abc import Callable
from typing import Any, TypeVar

from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

Table = TypeVar("Table")

# The tables are found through the arcs' `source` tensor, and die with it.
_tables = WeakTensorKeyDictionary()


def keep_tables(source: Tensor) -> None:
    """Promise that the arcs that `source` belongs to never change, which lets `cached` keep their tables."""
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
