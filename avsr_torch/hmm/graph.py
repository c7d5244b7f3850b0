"""The graph that every model is written as."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf
from numbers import Integral
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from avsr_torch.hmm.checks import as_indices, check_device, check_floating, check_range, check_shape, check_weights
from avsr_torch.hmm.structure import Structure

Indices = Tensor | Sequence[int] | Sequence[Sequence[int]]


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    """A fixed structure and its weights. Build one with `from_arcs`, `from_dense` or `stack`.

    Nodes 0..S-1 are states, each of which reads one column of the scores. Nodes S..S+J-1 are junctions, which read
    nothing and never follow one another. Between two frames a path takes one arc, or two through a junction.
    Weights are logs, need not be normalised, and may be -inf. The structure and each of the weights may be shared by
    a batch or have a leading batch dimension. A graph holds the caller's weights, not copies, so it follows changes
    made to them in place.
    """

    structure: Structure
    log_weights: Tensor  # [W] or [B, W]
    log_initial: Tensor  # [S] or [B, S]
    log_final: Tensor  # [S] or [B, S]

    def __post_init__(self) -> None:
        self.check()

    def check(self) -> None:
        """Require weights that suit the structure. Every use repeats this, since a tensor can be given other data."""
        structure, batch, device = self.structure, self.batch_size, self.device
        num_weights = self.num_arcs if structure.weight_index is None else structure.num_weights
        for name, weights, size in (
            ("log_weights", self.log_weights, "W" if num_weights is None else num_weights),
            ("log_initial", self.log_initial, structure.num_states),
            ("log_final", self.log_final, structure.num_states),
        ):
            check_floating(name, weights)
            check_shape(name, weights, (size,), ("B" if batch is None else batch, size))
            check_device(name, weights, "the graph", device)

    @classmethod
    def from_arcs(
        cls,
        source: Indices,
        target: Indices,
        log_weights: Tensor,
        log_initial: Tensor,
        log_final: Tensor | None = None,
        *,
        columns: Indices | None = None,
        num_junctions: int = 0,
        weight_index: Indices | None = None,
        labels: Indices | None = None,
    ) -> "Graph":
        """Build a graph from its arcs, which may be parallel.

        Any argument may have a leading batch dimension, which makes one graph for each sequence. Padding arcs then
        have source -1, and padding states have initial and final weights of -inf.

        Args:
            source: [A], the node that each arc leaves.
            target: [A], the node that it enters.
            log_weights: [W], with W = A unless `weight_index` is given.
            log_initial: [S], the weight of starting in each state.
            log_final: [S], the weight of ending in each state. By default all are 0.
            columns: [S], the score column that each state reads. By default state s reads column s.
            num_junctions: J.
            weight_index: [A], each arc's entry in `log_weights`; arcs that share one are tied.
            labels: [A], what `viterbi` reports for each arc, or -1 for nothing.
        """
        log_final = _checked_weights("log_weights", log_weights, log_initial, log_final)
        check_shape("log_weights", log_weights, ("W",), ("B", "W"))
        given = {"source": source, "target": target, "weight_index": weight_index, "labels": labels, "columns": columns}
        indices = {name: as_indices(name, x, log_weights.device) for name, x in given.items() if x is not None}
        structure = _checked_structure(indices, log_initial.shape[-1], num_junctions, log_weights.shape[-1])
        return cls(structure, log_weights, log_initial, log_final)

    @classmethod
    def from_dense(cls, log_transitions: Tensor, log_initial: Tensor, log_final: Tensor | None = None) -> "Graph":
        """Build a graph from a matrix [from, to], or one for each sequence. An entry of -inf is no arc, and is free.

        The graph's `log_weights` is the flattened matrix. No later weight can bring back an entry that was -inf here.
        """
        log_final = _checked_weights("log_transitions", log_transitions, log_initial, log_final)
        size = log_initial.shape[-1]
        check_shape("log_transitions", log_transitions, (size, size), ("B", size, size))
        log_weights = log_transitions.flatten(-2)
        if torch.compiler.is_compiling():  # a compiled graph's shapes can't depend on values
            entries = torch.arange(size * size, device=log_weights.device)[None]
        else:
            entries = (log_weights > -inf).view(-1, size * size).any(0).nonzero().view(1, -1)
        weight_index = None if entries.shape[1] == size * size else entries
        source = entries // size
        structure = Structure(
            source, entries - source * size, weight_index, None, None, size, 0, size, None, size * size
        )
        return reading_table(cls(structure, log_weights, log_initial, log_final), log_transitions)

    @classmethod
    def stack(cls, graphs: Sequence["Graph"]) -> "Graph":
        """Give each sequence of a batch its own graph, padded to the largest. Arcs and states keep their numbers."""
        if not graphs:
            raise ValueError("stack needs at least one graph, got none")
        for number, graph in enumerate(graphs):
            graph.check()
            check_device(f"graph {number}", graph.log_weights, "graph 0", graphs[0].device)
            if graph.batch_size is not None:
                raise ValueError(f"stack takes single graphs, but graph {number} is a batch of {graph.batch_size}")
        log_weights, log_initial, log_final = (
            pad_sequence([getattr(graph, name) for graph in graphs], True, -inf)
            for name in ("log_weights", "log_initial", "log_final")
        )
        structure = Structure.stack([graph.structure for graph in graphs], log_weights.shape[1])
        return cls(structure, log_weights, log_initial, log_final)

    def with_weights(
        self, log_weights: Tensor | None = None, log_initial: Tensor | None = None, log_final: Tensor | None = None
    ) -> "Graph":
        """Swap weights, shared or for each sequence. Nothing is rebuilt or read, so NaN shows only in results."""
        return Graph(
            self.structure,
            self.log_weights if log_weights is None else log_weights,
            self.log_initial if log_initial is None else log_initial,
            self.log_final if log_final is None else log_final,
        )

    def to(self, *args: Any, **kwargs: Any) -> "Graph":
        """Move the graph to a device, or cast its weights, with the arguments of `Tensor.to`."""
        weights = [x.to(*args, **kwargs) for x in (self.log_weights, self.log_initial, self.log_final)]
        return Graph(self.structure.to(weights[0].device), *weights)

    @property
    def source(self) -> Tensor:
        return self._indices("source")

    @property
    def target(self) -> Tensor:
        return self._indices("target")

    @property
    def weight_index(self) -> Tensor:
        return self._indices("weight_index")

    @property
    def labels(self) -> Tensor:
        return self._indices("labels")

    @property
    def columns(self) -> Tensor:
        return self._indices("columns")

    @property
    def num_states(self) -> int:
        return self.structure.num_states

    @property
    def num_junctions(self) -> int:
        return self.structure.num_junctions

    @property
    def num_arcs(self) -> int:
        return self.structure.source.shape[1]

    @property
    def device(self) -> torch.device:
        return self.structure.source.device

    @property
    def batch_size(self) -> int | None:
        """The number of sequences that the graph is for, or None if any batch can share it."""
        if self.structure.batch_size is not None:
            return self.structure.batch_size
        for weights in self.log_weights, self.log_initial, self.log_final:
            if isinstance(weights, Tensor) and weights.ndim == 2:
                return weights.shape[0]
        return None

    def __repr__(self) -> str:
        sizes = ("num_states", "num_junctions", "num_arcs", "batch_size")
        return f"Graph({', '.join(f'{name}={getattr(self, name)}' for name in sizes)})"

    def _indices(self, name: str) -> Tensor:
        # A copy, since graphs share their structure.
        indices = self.structure.spelled_out(name).clone()
        return indices[0] if self.structure.batch_size is None else indices


def reading_table(graph: Graph, table: Tensor) -> Graph:
    """Return `graph`, whose `log_weights` is `table.flatten(-2)`, in a form that follows the table's changes."""
    if table.is_contiguous():  # flattening made a view
        return graph
    following = _TableGraph(graph.structure, graph.log_weights, graph.log_initial, graph.log_final)
    object.__setattr__(following, "table", table)
    return following


class _TableGraph(Graph):
    """Flattens its table at each use. Flattening a transposed or sliced one makes a copy, which would go stale."""

    table: Tensor

    @property
    def log_weights(self) -> Tensor:
        return self.table.flatten(-2)

    @log_weights.setter
    def log_weights(self, flat: Tensor) -> None:  # for the constructor
        check_floating("log_weights", flat)
        check_shape("log_weights", flat, ("W",), ("B", "W"))
        object.__setattr__(self, "table", flat.unsqueeze(-2))

    def with_weights(
        self, log_weights: Tensor | None = None, log_initial: Tensor | None = None, log_final: Tensor | None = None
    ) -> Graph:
        graph = super().with_weights(log_weights, log_initial, log_final)
        return reading_table(graph, self.table) if log_weights is None else graph

    def to(self, *args: Any, **kwargs: Any) -> Graph:
        return reading_table(super().to(*args, **kwargs), self.table.to(*args, **kwargs))


def _checked_weights(arcs_name: str, log_arcs: Tensor, log_initial: Tensor, log_final: Tensor | None) -> Tensor:
    """Check the values of all three, and return the final weights or their default."""
    for name, weights in (arcs_name, log_arcs), ("log_initial", log_initial), ("log_final", log_final):
        if weights is not None:
            check_floating(name, weights)
            check_weights(name, weights)
    check_shape("log_initial", log_initial, ("S",), ("B", "S"))
    if log_initial.shape[-1] == 0:
        raise ValueError(f"a graph needs at least one state, got log_initial of shape {list(log_initial.shape)}")
    return log_initial.new_zeros(log_initial.shape[-1]) if log_final is None else log_final


def _checked_structure(indices: dict[str, Tensor], num_states: int, num_junctions: int, num_weights: int) -> Structure:
    check_shape("source", indices["source"], ("A",), ("B", "A"))
    num_arcs = indices["source"].shape[-1]
    batch = next((len(x) for x in indices.values() if x.ndim == 2), None)
    for name, x in indices.items():
        size = num_states if name == "columns" else num_arcs
        check_shape(name, x, (size,), ("B" if batch is None else batch, size))
        indices[name] = x.expand(1 if batch is None else batch, size).clone(memory_format=torch.contiguous_format)
    source, target = indices["source"], indices["target"]
    weight_index, labels, columns = map(indices.get, ("weight_index", "labels", "columns"))

    if not isinstance(num_junctions, Integral) or num_junctions < 0:
        raise ValueError(f"num_junctions must be an integer of at least 0, got {num_junctions}")
    padding = source == -1
    target.masked_fill_(padding, -1)
    if weight_index is not None:
        check_range("weight_index", weight_index.masked_fill_(padding, 0), 0, num_weights - 1)
    elif num_weights != num_arcs:
        raise ValueError(f"log_weights must have one weight for each of the {num_arcs} arcs, got {num_weights}")
    if labels is not None:
        check_range("labels", labels.masked_fill_(padding, -1), -1)
    num_columns = num_states if columns is None else check_range("columns", columns, 0) + 1
    return Structure(
        source, target, weight_index, labels, columns, num_states, num_junctions, num_columns, batch, num_weights
    )
