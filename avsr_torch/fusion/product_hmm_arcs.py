"""The structure of a product HMM: which tuples of states there are, and which arcs join them.

Entering and leaving a word are arcs too, from and to the node `ANCHOR`, where the streams meet.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from avsr_torch.hmm import Graph

ANCHOR = -1
_ABSENT = -2
_LOG_SILENCE_ALONE = math.log(0.5)


class ProductArcs(NamedTuple):
    """All words' N tuples of states and A arcs, word after word."""

    words: np.ndarray  # [N]
    columns: np.ndarray  # [N, streams]
    lags: np.ndarray  # [N]: the least `max_lag` that allows the tuple
    source: np.ndarray  # [A]
    target: np.ndarray  # [A]
    factors: np.ndarray  # [A, streams]: each stream's own move, as an index into its `weight_pool`

    @property
    def arc_words(self) -> np.ndarray:
        return self.words[np.maximum(self.source, self.target)]

    @property
    def synchronous(self) -> np.ndarray:
        """`[A]`: the arcs along which no stream is ahead."""
        lags = np.append(self.lags, 0)
        return (lags[self.source] == 0) & (lags[self.target] == 0)

    def on_paths(self, kept: np.ndarray) -> np.ndarray:
        """`[A]`: those of the `kept` arcs that some path through their word takes."""
        for tail, head in (self.source, self.target), (self.target, self.source):
            reached = np.zeros(len(self.words) + 1, bool)
            reached[ANCHOR] = True
            while len(new := head[kept & reached[tail] & ~reached[head]]):
                reached[new] = True
            kept = kept & reached[tail]
        return kept

    def part(self, kept: np.ndarray) -> "ProductArcs":
        """The `kept` arcs and the tuples that they touch, renumbered."""
        used = np.zeros(len(self.words) + 1, bool)
        used[self.source[kept]] = used[self.target[kept]] = True
        numbers, used = np.append(used[:-1].cumsum() - 1, ANCHOR), used[:-1]
        source, target = numbers[self.source[kept]], numbers[self.target[kept]]
        return ProductArcs(self.words[used], self.columns[used], self.lags[used], source, target, self.factors[kept])


class _Word(NamedTuple):
    """One stream's model of one word."""

    arcs: np.ndarray  # [a, 3]: source, target, index into the pool
    columns: np.ndarray  # [states]
    size: int  # of the word itself. Two more states are the silences before and after it.


def weight_pool(graphs: Sequence[Graph]) -> Tensor:
    """Every weight that one stream's moves can have."""
    parts = [x for graph in graphs for x in (graph.log_weights[graph.weight_index], graph.log_initial, graph.log_final)]
    return torch.cat([*parts, parts[0].new_full((1,), _LOG_SILENCE_ALONE)])


def product_arcs(
    streams: Sequence[Mapping[str, Graph]], vocabulary: Sequence[str], max_lag: int | None, silence: str | None
) -> ProductArcs:
    """Every tuple within `max_lag`, and every combination of the streams' moves between those."""
    products, first = [], 0
    for index, words in enumerate(zip(*(_words(graphs, vocabulary, silence) for graphs in streams), strict=True)):
        products.append(_product(words, max_lag, index, first))
        first += len(products[-1].words)
    arcs = ProductArcs(*map(np.concatenate, zip(*products, strict=True)))
    arcs = arcs.part(arcs.on_paths(np.ones(len(arcs.source), bool)))
    if lost := [word for index, word in enumerate(vocabulary) if index not in arcs.words]:
        raise ValueError(f"the streams have no common path through {lost} with max_lag={max_lag}")
    return arcs


def _words(graphs: Mapping[str, Graph], vocabulary: Sequence[str], silence: str | None) -> list[_Word]:
    words, used = {}, 0
    for word in vocabulary:
        graph = graphs[word]
        if graph.num_junctions or graph.batch_size is not None:
            raise ValueError(f"expected a single graph without junctions for {word!r}, got {graph}")
        states, anchors = np.arange(graph.num_states), np.full(graph.num_states, ANCHOR)
        source = np.concatenate([graph.source.numpy(force=True), anchors, states])
        target = np.concatenate([graph.target.numpy(force=True), states, anchors])
        arcs = np.column_stack([source, target, used + np.arange(len(source))])
        possible = weight_pool([graph])[:-1].isfinite().numpy(force=True)
        words[word] = _Word(arcs[possible], graph.columns.numpy(force=True), graph.num_states)
        used += len(source)
    if silence is None:
        return list(words.values())
    return [each if word == silence else _between_silences(each, words[silence], used) for word, each in words.items()]


def _between_silences(word: _Word, silence: _Word, log_alone: int) -> _Word:
    """A stream may still be in the last state of silence as the word begins, and in its first before the word ends."""
    before, after = word.size, word.size + 1
    copied = {before: silence.size - 1, after: 0}
    arcs = [(ANCHOR, before, log_alone), (after, ANCHOR, log_alone)]
    for state, original in copied.items():
        arcs += [(state, state, weight) for source, target, weight in silence.arcs if source == target == original]
    arcs += [(before, target, weight) for source, target, weight in word.arcs if source == ANCHOR]
    arcs += [(source, after, weight) for source, target, weight in word.arcs if target == ANCHOR]
    columns = np.append(word.columns, silence.columns[list(copied.values())])
    return _Word(np.concatenate([word.arcs, arcs]), columns, word.size)


def _product(words: Sequence[_Word], max_lag: int | None, index: int, first: int) -> ProductArcs:
    # Positions in the word: a stream's states divide it evenly, and a silence is one state of the finest stream.
    whole = math.lcm(*(word.size for word in words))
    unit = whole // max(word.size for word in words)
    states = np.indices([len(word.columns) for word in words]).reshape(len(words), -1)
    starts, ends = [], []
    for word, own in zip(words, states, strict=True):
        edges = np.arange(word.size + 1) * (whole // word.size)
        starts.append(np.append(edges[:-1], [-unit, whole])[own])
        ends.append(np.append(edges[1:], [0, whole + unit])[own])
    lags = np.maximum((np.max(starts, 0) - np.min(ends, 0)) // unit + 1, 0)
    speaking = (states < np.array([[word.size] for word in words])).any(0)
    allowed = np.flatnonzero(speaking & (lags <= (math.inf if max_lag is None else max_lag)))
    # In the order of time, so that most arcs join near neighbours, which the kernels read fastest.
    allowed = allowed[np.lexsort([start[allowed] for start in reversed(starts)])]
    states = states[:, allowed]

    nodes = np.full([len(word.columns) + 1 for word in words], _ABSENT)
    nodes[tuple(states)] = first + np.arange(len(allowed))
    nodes[(ANCHOR,) * len(words)] = ANCHOR
    source, target = (nodes[np.ix_(*(word.arcs[:, end] for word in words))] for end in (0, 1))
    moves = np.nonzero((source != _ABSENT) & (target != _ABSENT))
    return ProductArcs(
        np.full(len(allowed), index),
        np.column_stack([word.columns[own] for word, own in zip(words, states, strict=True)]),
        lags[allowed],
        source[moves],
        target[moves],
        np.column_stack([word.arcs[own, 2] for word, own in zip(words, moves, strict=True)]),
    )
