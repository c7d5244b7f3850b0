"""Expands word grammars to graphs of states, over any mapping from word to `Graph`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from avsr_torch.hmm import Graph
from avsr_torch.language.grammar import Grammar, GrammarError, WordArc
from avsr_torch.language.lexicon_graph import FILLER, LOG_PAUSE, SILENCE

__all__ = ["FILLER", "SILENCE", "Lexicon", "Network", "Segment"]


class Segment(NamedTuple):
    """Frames `start` to `end` (exclusive) hold `word`, an index into the vocabulary. One past its end is silence."""

    word: int
    start: int
    end: int


class Network(NamedTuple):
    """An expanded grammar. An arc into a word or a silence is labelled with its index, as in `Segment`."""

    graph: Graph
    words: Tensor  # [S] or [B, S]: the word that each state belongs to
    columns: Tensor  # [S] or [B, S]: the score column that each state has in its word's graph

    def segments(self, states: Tensor, labels: Tensor) -> list[list[Segment]]:
        """Each sequence's words and silences, from a Viterbi path's `states` and `labels`."""
        words = self.words.expand(len(states), -1).gather(1, states.clamp(min=0).long()).tolist()
        found = []
        for row, marks, length in zip(words, labels.tolist(), (states >= 0).sum(1).tolist(), strict=True):
            starts = [frame for frame in range(length) if frame == 0 or marks[frame] >= 0]
            found.append(
                [Segment(row[start], start, end) for start, end in zip(starts, [*starts[1:], length], strict=False)]
            )
        return found


@dataclass
class _Layout:
    """A graph's structure. Junction `j` is node `~j`. Each weight is an entry of the lexicon's pool plus a constant."""

    arcs: np.ndarray  # [A, 4]: source, target, pool index, label
    arc_constants: np.ndarray  # [A]
    states: np.ndarray  # [S, 4]: word, column, pool index of the initial weight, and of the final weight
    state_constants: np.ndarray  # [S, 2]: initial, final
    junctions: int


class Lexicon:
    """Word graphs, ready to be joined as a grammar says. The results are differentiable in the words' weights.

    Each grammar node becomes a junction, with an optional `silence` that returns to it. A word is copied once for
    each node that it leads to, so a loop over N words has O(N) arcs. The silence may also be `words[SILENCE]`.
    """

    def __init__(self, words: Mapping[str, Graph], silence: Graph | None = None) -> None:
        words = dict(words)
        silence = words.pop(SILENCE, silence)
        self.vocabulary = tuple(words)
        self._index = {word: index for index, word in enumerate(words)}
        self._has_silence = silence is not None
        self._words: list[_Layout] = []
        pool, used = [], 0
        for word, graph in enumerate([*words.values(), *([] if silence is None else [silence])]):
            size, arcs = graph.num_states, graph.num_arcs
            pool += [graph.log_weights[graph.weight_index], graph.log_initial, graph.log_final]
            nodes = torch.stack([graph.source, graph.target], 1).cpu().numpy()
            initial = used + arcs + np.arange(size)
            ends = torch.stack([graph.log_initial, graph.log_final], 1).detach().cpu()
            self._words.append(
                _Layout(
                    np.column_stack(
                        [np.where(nodes < size, nodes, ~(nodes - size)), used + np.arange(arcs), np.full(arcs, -1)]
                    ),
                    np.zeros(arcs),
                    np.column_stack([np.full(size, word), graph.columns.cpu().numpy(), initial, initial + size]),
                    np.where(ends.isneginf(), -np.inf, 0.0),
                    graph.num_junctions,
                )
            )
            used += arcs + 2 * size
        self._pool = torch.cat(pool)

    def expand(self, grammar: Grammar, word_penalty: float = 0.0) -> Network:
        """One graph for a whole batch, which reads the words' score columns. Each word costs `word_penalty` nats."""
        layout = self._join(grammar, word_penalty)
        return self._network(layout, tied=True)

    def expand_each(self, grammars: Sequence[Grammar]) -> Network:
        """One graph per sequence, in which state `s` reads column `s`: gather the scores by `Network.columns` first.

        A transcript visits few of the columns, so this spares an emission model most of its work.
        """
        layouts = [self._join(grammar, 0.0) for grammar in grammars]
        batch = _Layout(
            _padded([layout.arcs for layout in layouts], 0),
            _padded([layout.arc_constants for layout in layouts], -np.inf),
            _padded([layout.states for layout in layouts], 0),
            _padded([layout.state_constants for layout in layouts], -np.inf),
            max(layout.junctions for layout in layouts),
        )
        return self._network(batch, tied=False)

    def _join(self, grammar: Grammar, word_penalty: float) -> _Layout:
        copies: dict[tuple[int, int], list[WordArc]] = {}
        for arc in grammar.arcs:
            if arc.word not in self._index:
                raise GrammarError(f"the grammar has the word {arc.word!r}, for which there is no model")
            entry = WordArc(arc.source, arc.target, arc.word, arc.log_weight - word_penalty)
            copies.setdefault((self._index[arc.word], arc.target), []).append(entry)
        if self._has_silence:
            for node in range(grammar.num_nodes):
                copies[len(self.vocabulary), node] = [WordArc(node, node, "", LOG_PAUSE)]

        inner, links, link_constants, states, state_constants = [], [], [], [], []
        first, junctions = 0, grammar.num_nodes
        for (word, target), entries in copies.items():
            layout = self._words[word]
            arcs = layout.arcs.copy()
            arcs[:, :2] += np.where(arcs[:, :2] < 0, -junctions, first)
            inner.append(arcs)
            for state, (log_initial, log_final) in enumerate(layout.state_constants.tolist()):
                if log_initial == 0:
                    links += [(~arc.source, first + state, layout.states[state, 2], word) for arc in entries]
                    link_constants += [arc.log_weight for arc in entries]
                if log_final == 0:
                    links.append((first + state, ~target, layout.states[state, 3], -1))
                    link_constants.append(0.0)
            log_start = np.logaddexp.reduce([arc.log_weight for arc in entries if arc.source == 0], initial=-np.inf)
            states.append(layout.states)
            state_constants.append(layout.state_constants + np.array([log_start, grammar.log_final[target]]))
            first, junctions = first + len(layout.states), junctions + layout.junctions
        arcs = np.concatenate([*inner, np.array(links)])
        arc_constants = np.concatenate([np.zeros(len(arcs) - len(links)), link_constants])
        return _Layout(arcs, arc_constants, np.concatenate(states), np.concatenate(state_constants), junctions)

    def _network(self, layout: _Layout, tied: bool) -> Network:
        pool = self._pool
        source, target, arc_index, labels = torch.from_numpy(layout.arcs).to(pool.device).unbind(-1)
        states = torch.from_numpy(layout.states).to(pool.device)
        arc_constants = torch.from_numpy(layout.arc_constants).to(pool)
        ends = pool[states[..., 2:]] + torch.from_numpy(layout.state_constants).to(pool)
        source, target = (torch.where(nodes < 0, states.shape[-2] + ~nodes, nodes) for nodes in (source, target))
        graph = Graph.from_arcs(
            source if tied else source.masked_fill(arc_constants.isneginf(), -1),
            target,
            pool[arc_index] + arc_constants,
            ends[..., 0],
            ends[..., 1],
            columns=states[..., 1] if tied else None,
            num_junctions=layout.junctions,
            labels=labels,
        )
        return Network(graph, states[..., 0], states[..., 1])


def _padded(arrays: Sequence[np.ndarray], value: float) -> np.ndarray:
    batch = np.full((len(arrays), max(map(len, arrays)), *arrays[0].shape[1:]), value, arrays[0].dtype)
    for row, array in zip(batch, arrays, strict=True):
        row[: len(array)] = array
    return batch
