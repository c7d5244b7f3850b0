"""The graphs of sub-word models: of transcripts and grammars for training, and of a vocabulary for the decoder."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from math import inf

import numpy as np
import torch
from torch import Tensor

from avsr_torch.hmm import Graph
from avsr_torch.language.grammar import Grammar
from avsr_torch.language.lexicon import Lexicon, Network
from avsr_torch.language.lexicon_graph import SILENCE, TAIL, LexiconGraph
from avsr_torch.language.subwords.acceptors import Acceptor, of_grammars, of_vocabulary
from avsr_torch.language.subwords.spelling import Speller
from avsr_torch.language.subwords.tying import FIRST, Tying
from avsr_torch.language.subwords.wiring import Links, Moves, Wiring, wire


class SubwordGraphs(dict[str, Graph]):
    """Takes the place of a mapping of word graphs, and of a `Lexicon`. All is differentiable in the units' weights.

    A word's graph depends on its neighbours, so only `SILENCE` is listed. `|` adds other sounds, which count as silence
    for the words beside them.

    Args:
        units: each unit's graph, and then silence's.
        added: words to recognise under an n-gram model even if it lacks them.
    """

    def __init__(self, units: Mapping[str, Graph], tying: Tying, speller: Speller, added: Sequence[str] = ()) -> None:
        self.speller, self.added = speller, added
        self._moves, self._pool = Moves.of(list(units.values()))
        self._hmms, self._columns = tying.hmms.numpy(force=True), tying.columns.numpy(force=True)
        self._trees: dict[tuple[str, ...], LexiconGraph] = {}  # the latest, which copies share
        silence = units[SILENCE]
        columns = self._columns[self._hmms[-1, 0, 0, 0], : silence.num_states].tolist()
        weights = silence.log_weights[silence.weight_index], silence.log_initial, silence.log_final
        super().__init__({SILENCE: Graph.from_arcs(silence.source, silence.target, *weights, columns=columns)})

    def __or__(self, sounds: Mapping[str, Graph]) -> "SubwordGraphs":  # type: ignore[override]
        other = copy(self)
        other.update(sounds)
        return other

    def guessing(self) -> "SubwordGraphs":
        """A copy in which a word without a pronunciation is any speech."""
        other = copy(self)
        other.speller, other._trees = replace(self.speller, guesses=True), {}
        return other

    def tree(self, words: Sequence[str]) -> LexiconGraph:
        """A prefix tree of those of the words that have a pronunciation, beside the sounds."""
        sounds, speech = LexiconGraph.side_by_side(self), tuple(word for word in words if " " not in word)
        if speech not in self._trees:
            spelled = {word: ways for word in speech if (ways := self.speller(word))}
            if not spelled:
                return sounds
            self._trees.clear()
            self._trees[speech] = self._tree(list(spelled), *of_vocabulary(list(spelled.values())))
        return self._trees[speech].beside(sounds)

    def expand(self, grammar: Grammar, word_penalty: float = 0.0) -> Network:
        """As `Lexicon.expand`. Words are numbered as in the grammar's vocabulary."""
        acceptor, wiring = self._wired([grammar], word_penalty, meet=True)
        arcs, size, pool = wiring.arcs, len(wiring.columns), self._pool
        source, target = (torch.from_numpy(np.where(each < 0, size + ~each, each)) for each in arcs[:2])
        words, columns = (torch.from_numpy(x).to(pool.device) for x in (acceptor.entries[wiring.edges], wiring.columns))
        graph = Graph.from_arcs(
            source,
            target,
            arcs.log_weights(pool),
            self._log_ends(wiring.initial, wiring.initial.targets, size),
            self._log_ends(wiring.final, wiring.final.sources, size),
            columns=columns,
            num_junctions=len(wiring.junctions),
            labels=torch.from_numpy(_labels(acceptor, arcs)),
        )
        return Network(graph, words, columns)

    def expand_each(self, grammars: Sequence[Grammar]) -> Network:
        """As `Lexicon.expand_each`, for transcripts. `Network.columns` lists each column that one reads only once."""
        acceptor, wiring = self._wired(grammars, 0.0, meet=False)
        arcs, pool, count = wiring.arcs, self._pool, len(grammars)
        rows = acceptor.starts.searchsorted(acceptor.sources[wiring.edges], "right") - 1
        states = _Rows(rows, count)
        width = int(self._columns.max()) + 1
        distinct, read = np.unique(rows * width + wiring.columns, return_inverse=True)
        listed = _Rows(distinct // width, count)
        arcs = arcs.part(np.argsort(rows[arcs.sources], kind="stable"))
        by_arc = _Rows(rows[arcs.sources], count)
        size = count * states.width
        graph = Graph.from_arcs(
            by_arc.padded(states.places[arcs.sources], -1),
            by_arc.padded(states.places[arcs.targets], 0),
            Links._make(by_arc.padded(each, 0).numpy() for each in arcs).log_weights(pool),
            self._log_ends(wiring.initial, states.cells[wiring.initial.targets], size).view(count, -1),
            self._log_ends(wiring.final, states.cells[wiring.final.sources], size).view(count, -1),
            columns=states.padded(listed.places[read], 0),
            labels=by_arc.padded(_labels(acceptor, arcs), -1),
        )
        words, columns = states.padded(acceptor.entries[wiring.edges], 0), listed.padded(distinct % width, 0)
        return Network(graph, words.to(pool.device), columns.to(pool.device))

    def _wired(self, grammars: Sequence[Grammar], word_penalty: float, meet: bool) -> tuple[Acceptor, Wiring]:
        speller = replace(self.speller, guesses=True)
        spellings = {word: speller(word) for grammar in grammars for word in grammar.vocabulary}
        acceptor = of_grammars(grammars, spellings.__getitem__, len(self._hmms) - 1, word_penalty, meet)
        return acceptor, wire(acceptor, self._hmms, self._columns, self._moves)

    def _log_ends(self, links: Links, states: np.ndarray, size: int) -> Tensor:
        chosen = torch.from_numpy(states).to(self._pool.device)
        return self._pool.new_full((size,), -inf).scatter(0, chosen, links.log_weights(self._pool))

    def _tree(self, words: list[str], acceptor: Acceptor, ranges: np.ndarray, spellings: np.ndarray) -> LexiconGraph:
        wiring = wire(acceptor, self._hmms, self._columns, self._moves)
        size, arcs = len(wiring.columns), np.stack(wiring.arcs[:2])
        tree = LexiconGraph.from_arcs(
            words,
            wiring.columns,
            np.r_[acceptor.entries[wiring.edges], np.where(wiring.junctions == 0, -1, TAIL)],
            np.where(arcs < 0, size + ~arcs, arcs),
            wiring.arcs.log_weights(self._pool),
            self._log_ends(wiring.final, wiring.final.sources, size),
            np.r_[ranges[wiring.edges], np.full((len(wiring.junctions), 2), -1)],
        )
        return replace(tree, spellings=spellings)


def as_lexicon(graphs: Mapping[str, Graph]) -> Lexicon | SubwordGraphs:
    """What expands grammars over `graphs`."""
    return graphs if isinstance(graphs, SubwordGraphs) else Lexicon(graphs)


class _Rows:
    """Lays out items, whose `rows` never fall, as a padded batch."""

    def __init__(self, rows: np.ndarray, count: int) -> None:
        self.places = np.arange(len(rows)) - rows.searchsorted(np.arange(count))[rows]
        self._count, self.width = count, int(self.places.max()) + 1
        self.cells = rows * self.width + self.places

    def padded(self, values: np.ndarray, padding: float) -> Tensor:
        batch = np.full(self._count * self.width, padding, values.dtype)
        batch[self.cells] = values
        return torch.from_numpy(batch.reshape(self._count, -1))


def _labels(acceptor: Acceptor, arcs: Links) -> np.ndarray:
    """The word or silence that each arc begins, or -1."""
    return np.append(np.where(acceptor.places & FIRST, acceptor.entries, -1), -1)[arcs.entered]
