"""Every word's states in one graph, which knows nothing of the order in which words may come."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from avsr_torch.hmm import Graph

SILENCE = "(no speech)"
"""The name of silence in a mapping of word graphs. It holds a space, so no word can have it."""

FILLER = "(other sound)"
"""Likewise, the name of any sound that is not speech of the language."""

TAIL = -2
"""In `LexiconTables.entries`: a node that words share at their ends. It is part of whichever was entered last."""

LOG_PAUSE = math.log(0.5)


def is_speech(entry: str) -> bool:
    return " " not in entry


class LexiconTables(NamedTuple):
    """A lexicon graph's structure. The S states come first, then the J junctions. Paths start at the first junction."""

    columns: np.ndarray  # [S] int32
    entries: np.ndarray  # [S + J] int32: the entry that a node is part of; -1 between entries, or where not yet known
    ranges: np.ndarray  # [S + J, 2] int32: in a prefix tree, the spellings that a state leads to; elsewhere -1
    first_arcs: np.ndarray  # [S + J + 1] int32
    targets: np.ndarray  # [A] int32


@dataclass(frozen=True, eq=False)
class LexiconGraph:
    """A loop over *entries*: words, silence and other sounds. They may lie side by side, or share a prefix tree.

    An arc that changes `tables.entries` ends the entry that it leaves, and tells the language of the one that it
    enters. So a word is known from its first state where words lie side by side, and from its leaf in a tree.
    """

    names: tuple[str, ...]  # of the entries
    tables: LexiconTables
    log_weights: Tensor  # [A]
    log_final: Tensor  # [S]
    spellings: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int32))  # the entry of each, in tree order
    letters: Sequence[str] = ()  # [P]: what each column writes, in a word that is spelled freely

    @classmethod
    def from_arcs(
        cls,
        names: Sequence[str],
        columns: np.ndarray,
        entries: np.ndarray,
        arcs: np.ndarray,  # [2, A]: sources and targets, in any order
        log_weights: Tensor,
        log_final: Tensor,
        ranges: np.ndarray | None = None,
    ) -> "LexiconGraph":
        order = np.argsort(arcs[0], kind="stable")
        first_arcs = np.r_[0, np.bincount(arcs[0], minlength=len(entries)).cumsum()]
        ranges = np.full((len(entries), 2), -1) if ranges is None else ranges
        tables = LexiconTables(*(x.astype(np.int32) for x in (columns, entries, ranges, first_arcs, arcs[1, order])))
        return cls(tuple(names), tables, log_weights[torch.from_numpy(order).to(log_weights.device)], log_final)

    @classmethod
    def side_by_side(cls, words: Mapping[str, Graph]) -> "LexiconGraph":
        """The graphs, joined at one junction. The result is differentiable in their weights."""
        root = sum(graph.num_states for graph in words.values())
        columns, arcs, log_weights = [], [], []
        state, junction = 0, root + 1
        for name, graph in words.items():
            size, inner = graph.num_states, torch.stack([graph.source, graph.target]).numpy(force=True)
            starts, ends = (weights.isfinite().nonzero()[:, 0] for weights in (graph.log_initial, graph.log_final))
            arcs += [
                inner + np.where(inner < size, state, junction - size),
                np.stack(np.broadcast_arrays(root, state + starts.numpy(force=True))),
                np.stack(np.broadcast_arrays(state + ends.numpy(force=True), root)),
            ]
            log_initial = graph.log_initial[starts] + (LOG_PAUSE if name == SILENCE else 0.0)
            log_weights += [graph.log_weights[graph.weight_index], log_initial, graph.log_final[ends]]
            columns.append(graph.columns.numpy(force=True))
            state, junction = state + size, junction + graph.num_junctions
        numbers, graphs = np.arange(len(words)), words.values()
        entries = np.r_[
            numbers.repeat([graph.num_states for graph in graphs]),
            -1,
            numbers.repeat([graph.num_junctions for graph in graphs]),
        ]
        log_final = torch.cat([graph.log_final for graph in graphs])
        return cls.from_arcs(
            list(words), np.concatenate(columns), entries, np.concatenate(arcs, 1), torch.cat(log_weights), log_final
        )

    def beside(self, sounds: "LexiconGraph") -> "LexiconGraph":
        """With `sounds`, which lie side by side. This one's first two junctions lead to them, and they to the first."""
        size, added, own = self.num_states, sounds.num_states, self.tables
        start, further = size + added, len(sounds.tables.entries) - added - 1
        nodes = np.r_[:size, start : added + len(own.entries)]
        others = np.r_[size:start, start, nodes[-1] + 1 + np.arange(further)]
        entries, ranges = np.zeros(nodes[-1] + 1 + further, int), np.full((nodes[-1] + 1 + further, 2), -1)
        entries[others] = np.where(sounds.tables.entries < 0, -1, len(self.names) + sounds.tables.entries)
        entries[nodes], ranges[nodes] = own.entries, own.ranges
        again = slice(*sounds.tables.first_arcs[added : added + 2])
        targets = np.r_[nodes[own.targets], others[sounds.tables.targets], others[sounds.tables.targets[again]]]
        sources = np.r_[nodes[self.sources], others[sounds.sources], np.full(again.stop - again.start, start + 1)]
        joined = LexiconGraph.from_arcs(
            (*self.names, *sounds.names),
            np.r_[own.columns, sounds.tables.columns],
            entries,
            np.stack([sources, targets]),
            torch.cat([self.log_weights, sounds.log_weights, sounds.log_weights[again]]),
            torch.cat([self.log_final, sounds.log_final]),
            ranges,
        )
        return replace(joined, spellings=self.spellings)

    @property
    def num_states(self) -> int:
        return len(self.tables.columns)

    @cached_property
    def sources(self) -> np.ndarray:
        """`[A]`: the node that each arc leaves."""
        return np.arange(len(self.tables.entries), dtype=np.int32).repeat(np.diff(self.tables.first_arcs))

    @cached_property
    def opened(self) -> np.ndarray:
        """`[A]`: the entry that each arc enters, or -1."""
        before, after = self.tables.entries[self.sources], self.tables.entries[self.tables.targets]
        return np.where((before != after) & (after != TAIL), after, -1)

    @cached_property
    def closed(self) -> np.ndarray:
        """`[A]`: whether each arc ends an entry."""
        before, after = self.tables.entries[self.sources], self.tables.entries[self.tables.targets]
        return (before != after) & (before != -1) & (after != TAIL)

    @cached_property
    def spoken(self) -> np.ndarray:
        """Whether each entry is a word. One more value follows, so that entry -1 is not."""
        return np.array([*map(is_speech, self.names), False])
