"""Puts an HMM on each edge of an acceptor for each pair of neighbours that the edge can have, and joins those HMMs.

They meet in *gates*: a gate is a node of the acceptor with the unit before it and the unit after it. Silence takes any
neighbour, so a node has only one gate that leads to silence, and one that follows it.
"""

from collections.abc import Sequence
from math import inf
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from avsr_torch.hmm import Graph
from avsr_torch.language.composition import matches
from avsr_torch.language.subwords.acceptors import Acceptor

_AFTER_SILENCE, _BEFORE_SILENCE = 0, 1


class Moves(NamedTuple):
    """Rows of a unit, a state, a next state and an index into the pool of weights. -1 is outside the unit."""

    inside: np.ndarray
    entering: np.ndarray
    leaving: np.ndarray
    sizes: np.ndarray  # [U], in states

    @classmethod
    def of(cls, graphs: Sequence[Graph]) -> tuple["Moves", Tensor]:
        """Of the units' graphs, which have no junctions and no arc back; and the pool, whose last weight is 0."""
        rows, pool = [], []
        for unit, graph in enumerate(graphs):
            states, outside = np.arange(graph.num_states), np.full(graph.num_states, -1)
            sources = np.r_[graph.source.numpy(force=True), outside, states]
            targets = np.r_[graph.target.numpy(force=True), states, outside]
            rows.append(np.column_stack([np.full(len(sources), unit), sources, targets]))
            pool += [graph.log_weights[graph.weight_index], graph.log_initial, graph.log_final]
        weights = torch.cat([*pool, pool[0].new_zeros(1)])
        every = np.column_stack([np.concatenate(rows), np.arange(len(weights) - 1)])
        every = every[weights[:-1].isfinite().numpy(force=True)]
        enters, leaves = every[:, 1] < 0, every[:, 2] < 0
        sizes = np.array([graph.num_states for graph in graphs])
        return cls(every[~enters & ~leaves], every[enters], every[leaves], sizes), weights


class Links(NamedTuple):
    """Arcs. A weight is two entries of the pool plus a constant. Junction `j` is node `~j`."""

    sources: np.ndarray
    targets: np.ndarray
    first: np.ndarray
    second: np.ndarray
    log_constants: np.ndarray
    entered: np.ndarray  # the acceptor's edge that an arc leads into, or -1

    def part(self, chosen: np.ndarray) -> "Links":
        return Links._make(each[chosen] for each in self)

    def distinct(self) -> "Links":
        """Without the repeats that come of shared states."""
        return self.part(np.unique(self.sources * (int(self.targets.max()) + 1) + self.targets, True)[1])

    def log_weights(self, pool: Tensor) -> Tensor:
        first, second = (pool[torch.from_numpy(each).to(pool.device)] for each in (self.first, self.second))
        return first + second + torch.from_numpy(self.log_constants).to(pool)


class Wiring(NamedTuple):
    """S states in the order of their edges, and J junctions in the order of their nodes.

    A node's first junction follows silence, and its second leads to silence.
    """

    columns: np.ndarray  # [S]
    edges: np.ndarray  # [S]
    junctions: np.ndarray  # [J]: the acceptor's node
    arcs: Links
    initial: Links  # only their targets and weights count
    final: Links  # likewise their sources


def wire(acceptor: Acceptor, hmms: np.ndarray, columns: np.ndarray, moves: Moves) -> Wiring:
    """`hmms` and `columns` are those of a `Tying`."""
    edges, models, families, ways_in, ways_out = _copies(acceptor, hmms)
    units = acceptor.units[edges]
    sizes = moves.sizes[units]
    firsts, owners = sizes.cumsum() - sizes, np.arange(len(edges)).repeat(sizes)
    places = np.arange(len(owners)) - firsts[owners]
    states, kept = _shared_states(
        families[owners], places, _runs(columns, models)[families[owners] % 2, owners, places]
    )

    def links(copies: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, Links]:
        which, row = matches(units[copies], rows[:, 0])
        sources, targets = states[firsts[copies[which]] + rows[row, 1:3].T.clip(min=0)]
        none = np.full(len(row), -1)
        return which, edges[copies[which]], Links(sources, targets, rows[row, 3], none, np.zeros(len(row)), none)

    gates, numbers = np.unique(np.r_[ways_in[1], ways_out[1]], return_inverse=True)
    which, edge, entering = links(ways_in[0], moves.entering)
    entering = entering._replace(
        sources=numbers[which], log_constants=acceptor.log_weights[edge], entered=edge
    ).distinct()
    which, _, leaving = links(ways_out[0], moves.leaving)
    leaving = leaving._replace(targets=numbers[ways_in.shape[1] + which]).distinct()

    nodes, kinds = np.divmod(gates, _kinds(len(hmms)))
    initial = entering.part((np.isin(nodes, acceptor.starts) & (kinds == _AFTER_SILENCE))[entering.sources])
    log_final = np.where(kinds <= _BEFORE_SILENCE, acceptor.log_final[nodes], -inf)[leaving.targets]
    final = leaving._replace(log_constants=log_final).part(log_final > -inf)

    meets = acceptor.meets[nodes]
    junctions = ~(meets.cumsum() - 1)
    before, after = leaving.part(~meets[leaving.targets]), entering.part(~meets[entering.sources])
    before, after = map(Links.part, (before, after), matches(before.targets, after.sources))
    parts = (
        links(np.arange(len(edges)), moves.inside)[2].distinct(),
        after._replace(sources=before.sources, second=before.first),
        entering._replace(sources=junctions[entering.sources]).part(meets[entering.sources]),
        leaving._replace(targets=junctions[leaving.targets]).part(meets[leaving.targets]),
    )
    arcs = Links._make(map(np.concatenate, zip(*parts, strict=True)))
    return Wiring(columns[models[owners[kept]], places[kept]], edges[owners[kept]], nodes[meets], arcs, initial, final)


def _runs(columns: np.ndarray, models: np.ndarray) -> np.ndarray:
    """`[2, copies, state]`: a number for each copy's columns up to each state, and one for those from each state on."""
    distinct, copies = np.unique(models, return_inverse=True)
    runs, width = np.zeros((2, len(distinct), columns.shape[1]), np.int64), int(columns.max()) + 2
    for own, order in zip(runs, (1, -1), strict=True):
        so_far = np.zeros(len(distinct), np.int64)
        for state in range(columns.shape[1])[::order]:
            own[:, state] = so_far = np.unique(so_far * width + columns[distinct, state] + 1, return_inverse=True)[1]
    return runs[:, copies]


def _shared_states(families: np.ndarray, places: np.ndarray, runs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A number for each state of each copy, and one of those states for each number.

    The copies of a family have one way in, and share states until their columns differ. Or the same backwards.
    """
    keys = (families * (int(places.max()) + 1) + places) * (int(runs.max()) + 1) + runs
    _, kept, states = np.unique(keys, True, True)
    order = kept.argsort()  # each copy's own states stay neighbours, which the engine runs fastest
    return order.argsort()[states], kept[order]


def _kinds(num_units: int) -> int:
    """How many gates a node can have."""
    return 2 + num_units**2


def _copies(acceptor: Acceptor, hmms: np.ndarray) -> tuple[np.ndarray, ...]:
    """The edge, the HMM and the family of each copy; and pairs `[2, n]` of a copy and a gate, in and out.

    A *family* is the copies of an edge with one left neighbour, and then its number is even, or with one right one.
    """
    sources, targets, units, places, *_ = acceptor
    count, silence = len(hmms), len(hmms) - 1
    ends = np.flatnonzero(acceptor.log_final > -inf)
    arriving = np.unique(np.r_[targets * count + units, acceptor.starts * count + silence])
    departing = np.unique(np.r_[sources * count + units, ends * count + silence])
    spoken, quiet = np.flatnonzero(units != silence), np.flatnonzero(units == silence)
    edge, left = matches(sources[spoken], arriving // count)
    pair, right = matches(targets[spoken[edge]], departing // count)
    has_one_right = np.bincount(pair)[pair] == 1
    edge, left, right = spoken[edge[pair]], arriving[left[pair]] % count, departing[right] % count
    unit = units[edge]

    def gate(nodes: np.ndarray, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        kinds = np.where(after == silence, _BEFORE_SILENCE, 2 + before * count + after)
        return nodes * _kinds(count) + np.where(before == silence, _AFTER_SILENCE, kinds)

    # Contexts with one HMM share a copy only within a family, or it would add paths.
    families = np.r_[2 * (edge * count + np.where(has_one_right, right, left)) + has_one_right, 2 * quiet * count]
    models = np.r_[hmms[unit, left, right, places[edge]], np.full(len(quiet), hmms[-1, 0, 0, 0])]
    edges = np.r_[edge, quiet]
    _, chosen, copies = np.unique(families * (int(models.max()) + 1) + models, True, True)
    pause = sources[quiet] * _kinds(count)
    into = np.r_[gate(sources[edge], left, unit), pause + _AFTER_SILENCE, pause + _BEFORE_SILENCE]
    out_of = np.r_[gate(targets[edge], unit, right), pause + _AFTER_SILENCE]
    ways_in = _distinct(np.r_[copies, copies[len(edge) :]], into)
    return edges[chosen], models[chosen], families[chosen], ways_in, _distinct(copies, out_of)


def _distinct(copies: np.ndarray, gates: np.ndarray) -> np.ndarray:
    width = int(gates.max()) + 1
    return np.array(np.divmod(np.unique(copies * width + gates), width))
