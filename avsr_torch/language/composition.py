"""A lexicon graph under a language, and its expansion to one `Graph` for the engine."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import inf
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from avsr_torch.hmm import Graph
from avsr_torch.language.automaton import UNKNOWN, WordAutomaton
from avsr_torch.language.lexicon_graph import SILENCE, LexiconGraph

_NO_BOOST = WordAutomaton.from_arcs((), [], [], [], [], [0.0])


class AutomatonTables(NamedTuple):
    """A `WordAutomaton`, as the kernels read it."""

    numbers: np.ndarray  # [entries] int32: each lexicon entry's word in the automaton, or -1 if it stays where it is
    first_arcs: np.ndarray
    words: np.ndarray
    targets: np.ndarray
    log_weights: np.ndarray
    backoffs: np.ndarray
    log_backoffs: np.ndarray


class LanguageTables(NamedTuple):
    main: AutomatonTables
    boost: AutomatonTables
    weight: float
    first_allowed: np.ndarray  # [N + 1] int64, or empty where nothing is ruled out before a word's end
    allowed: np.ndarray  # int32: for each node, the spellings of its arcs' words, in order


class Expansion(NamedTuple):
    """The pairs of a lexicon's node and a context that can be reached. Junction `j` is node `~j`."""

    states: np.ndarray  # [S]: the lexicon's state
    contexts: np.ndarray  # [S]
    ends: np.ndarray  # [A, 2]: source, target
    arcs: np.ndarray  # [A]: the lexicon's arc
    log_arcs: np.ndarray  # [A]: the language's share of the weight, as in the next two
    log_initial: np.ndarray  # [S]
    log_final: np.ndarray  # [S]
    initial_arcs: np.ndarray  # [S]: the lexicon's arc from its start, if `log_initial` is finite
    num_junctions: int


@dataclass(frozen=True, eq=False)
class Composition:
    """The paths through `lexicon` whose words `automaton` allows. Silence may come anywhere.

    Args:
        weight: multiplies the automaton's log weights.
        boost: adds its own weights. A word for which it has no arc takes it back to node 0.
    """

    lexicon: LexiconGraph
    automaton: WordAutomaton
    weight: float = 1.0
    boost: WordAutomaton = _NO_BOOST

    @cached_property
    def tables(self) -> LanguageTables:
        names, automaton = self.lexicon.names, self.automaton
        numbers = automaton.numbers(names)
        numbers[(numbers == len(automaton.vocabulary)) & self.lexicon.spoken[:-1]] = automaton.numbers([UNKNOWN])[0]
        if SILENCE in names:
            numbers[names.index(SILENCE)] = -1
        boosted = np.full(len(names), -1, np.int32)
        if self.boost.vocabulary:
            boosted = np.where(self.lexicon.spoken[:-1], self.boost.numbers(names), boosted)
        main, boost = (
            AutomatonTables(own, *(getattr(each, name) for name in AutomatonTables._fields[1:]))
            for own, each in ((numbers, automaton), (boosted, self.boost))
        )
        return LanguageTables(main, boost, float(self.weight), *self._allowed(numbers[self.lexicon.spellings]))

    def _allowed(self, spelled: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        automaton = self.automaton
        if len(spelled) == 0 or automaton.is_open:
            return np.zeros(0, np.int64), np.zeros(0, np.int32)
        arcs, spellings = matches(automaton.words, spelled)
        keys = np.sort(automaton.sources[arcs] * len(spelled) + spellings)
        return keys.searchsorted(np.arange(automaton.num_nodes + 1) * len(spelled)), (keys % len(spelled)).astype("i4")

    def log_final(self, contexts: np.ndarray) -> np.ndarray:
        """The language's weight for ending in each context."""
        log_final = self.automaton.log_final[contexts & 0xFFFFFFFF]
        log_final = log_final * self.weight if self.weight else np.where(log_final > -inf, 0.0, -inf)
        return log_final + self.boost.log_final[contexts >> 32] if self.boost.vocabulary else log_final

    def log_ending(self, states: np.ndarray, contexts: np.ndarray) -> np.ndarray:
        """The same, with the lexicon's own weight for ending in each state."""
        return self._log_final_states[states] + self.log_final(contexts)

    @cached_property
    def _log_final_states(self) -> np.ndarray:
        return self.lexicon.log_final.numpy(force=True)

    def expand(self, max_arcs: int) -> Expansion | None:
        """All that can be reached, or None if that takes more than `max_arcs` arcs."""
        from avsr_torch.language.composition_cpu import compose  # Numba is imported on first use

        lexicon, room, num_nodes = self.lexicon, 0, 0
        while num_nodes == 0:
            if room == max_arcs or (lexicon.num_states > max_arcs and self.automaton.is_open):
                return None
            room = min(max(4 * room, 4096), max_arcs)
            nodes, arcs, log_arcs = np.empty((room + 1, 2), np.int64), np.empty((room, 3), np.int64), np.empty(room)
            nodes[0] = lexicon.num_states, self.automaton.start
            slots = np.full(2 << room.bit_length(), -1, np.int32)
            num_nodes, num_arcs = compose(lexicon.tables, self.tables, slots, nodes, arcs, log_arcs)
        nodes, arcs, log_arcs = nodes[:num_nodes], arcs[:num_arcs], log_arcs[:num_arcs]

        # In this order a word's states are neighbours, which the engine runs fastest.
        is_junction = nodes[:, 0] >= lexicon.num_states
        states = np.lexsort((nodes[:, 0], nodes[:, 1], is_junction))[: num_nodes - is_junction.sum()]
        first = arcs[:, 0] == 0
        kept = ~first | (arcs[:, 1] == 0).any()  # the start is a junction only if a path can return to it
        is_junction[0] = kept.all()
        numbers = -is_junction.cumsum()
        numbers[states] = np.arange(len(states))
        ends = numbers[arcs[:, :2]]
        log_initial, initial_arcs = np.full(len(states), -inf), np.zeros(len(states), np.int64)
        np.logaddexp.at(log_initial, ends[first, 1], log_arcs[first])
        initial_arcs[ends[first, 1]] = arcs[first, 2]
        states, contexts = nodes[states].T
        log_ends = log_initial, self.log_final(contexts)
        return Expansion(
            states, contexts, ends[kept], arcs[kept, 2], log_arcs[kept], *log_ends, initial_arcs, int(is_junction.sum())
        )


def to_graph(lexicon: LexiconGraph, expansions: Sequence[Expansion], log_weights: Tensor, log_final: Tensor) -> Graph:
    """One graph that a batch shares, or else one for each expansion. An arc that ends an entry has the label 0.

    The lexicon's `log_weights` and `log_final` are given apart, and decide the graph's device and dtype.
    """

    def padded(name: str, padding: float = 0) -> np.ndarray:
        rows = [getattr(each, name) for each in expansions]
        batch = np.full((len(rows), max(1, *map(len, rows)), *rows[0].shape[1:]), padding, rows[0].dtype)
        for row, values in zip(batch, rows, strict=True):
            row[: len(values)] = values
        return batch[0] if len(rows) == 1 else batch

    def weights(own: Tensor, indices: np.ndarray, name: str) -> Tensor:
        return own[torch.from_numpy(indices).to(own.device)] + torch.from_numpy(padded(name, -inf)).to(own)

    states, arcs, ends = padded("states"), padded("arcs"), padded("ends")
    ends = np.where(ends < 0, states.shape[-1] + ~ends, ends)
    if len(expansions) > 1:
        ends[np.arange(ends.shape[1]) >= np.array([[len(each.arcs)] for each in expansions])] = -1
    return Graph.from_arcs(
        torch.from_numpy(ends[..., 0]),
        torch.from_numpy(ends[..., 1]),
        weights(log_weights, arcs, "log_arcs"),
        weights(log_weights, padded("initial_arcs"), "log_initial"),
        weights(log_final, states, "log_final"),
        columns=torch.from_numpy(lexicon.tables.columns[states]),
        num_junctions=max(each.num_junctions for each in expansions),
        labels=torch.from_numpy(np.where(lexicon.closed[arcs], 0, -1)),
    )


def matches(left: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every pair of indices `i, j` with `left[i] == right[j]`, for numbers from 0 up."""
    counts = np.bincount(right, minlength=left.max(initial=0) + 1)
    firsts, repeats = counts.cumsum() - counts, counts[left]
    within = np.arange(repeats.sum()) + (firsts[left] - (repeats.cumsum() - repeats)).repeat(repeats)
    return np.arange(len(left)).repeat(repeats), np.argsort(right, kind="stable")[within]
