"""Where utterances begin and end: the best path through any number of sentences, other speech and pauses."""

import math
from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache
from itertools import groupby
from typing import NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from avsr_torch.fusion import ProductHMM
from avsr_torch.hmm import Graph, viterbi
from avsr_torch.language import Grammar, WordModels
from avsr_torch.language.grammar import WordArc
from avsr_torch.language.lexicon import SILENCE
from avsr_torch.recognition.decoding import Fusion, Networks

# The kinds of pause, and the frames that each must last to end an utterance. No word has a dollar sign.
_PAUSES = {
    "$finished": 1,  # after a sentence that can't go on
    "$optional": 40,  # after one that could, or after speech outside the grammar
    "$unfinished": 150,
}
_STRAY = 30.0  # nats for each word outside the grammar

_networks: WeakKeyDictionary[Fusion, Networks] = WeakKeyDictionary()


class Heard(NamedTuple):
    """A word of the best path, from frame `start` to `end`, and the pause that follows it."""

    word: str
    start: int
    end: int
    pause: int
    needed: int  # the pause that would end the utterance here


class Search:
    """Finds the words in fused scores that need not hold one sentence.

    Beside the grammar lies a loop over all words, which takes up speech that fits no sentence. Without it such speech
    would pass for the first half of a sentence, and the next command for the second.
    """

    def __init__(self, words: WordModels, grammar: Grammar, fusion: Fusion) -> None:
        models = _WithPauses(fusion.rule if isinstance(fusion.rule, ProductHMM) else words)
        looped = _looped(grammar, words.vocabulary, fusion.word_penalty)
        self._network = _networks.setdefault(fusion, Networks())(models, looped, 0.0)  # type: ignore[arg-type]
        self._names = models.names

    def __call__(self, fused: Tensor, first: int, ending: bool) -> list[Heard]:
        """The words in `fused` [T, P], which begins at frame `first`. Unless `ending`, it may stop within a word."""
        path = viterbi(fused[None], self._network.graph if ending else self._open_ended)
        (segments,) = self._network.segments(path.states, path.labels)
        heard: list[Heard] = []
        for paused, run in groupby(segments, lambda segment: self._names[segment.word] in _PAUSES):
            parts = [(self._names[word], first + start, first + end) for word, start, end in run]
            if not paused:
                heard += [Heard(*part, 0, 1) for part in parts]
            elif heard:
                heard[-1] = heard[-1]._replace(pause=parts[-1][2] - heard[-1].end, needed=_PAUSES[parts[0][0]])
        return heard

    @cached_property
    def _open_ended(self) -> Graph:
        graph = self._network.graph
        return graph.with_weights(log_final=torch.zeros_like(graph.log_final))


def usual_frames(models: WordModels, words: Iterable[str]) -> float:
    """The mean time that `words` spend in their inner states, as the outer ones hold pauses too."""
    rows = dict(zip(models.vocabulary, models.log_transitions.exp().split(models.sizes), strict=False))
    usual = 0.0
    for word in words:
        reached, stays = [1.0, 0.0], []  # the chances of entering this state and the next; the mean frames in each
        for _, advance, skip in rows[word].tolist():
            stays.append(reached[0] / max(advance + skip, 1e-6))
            reached = [reached[1] + stays[-1] * advance, stays[-1] * skip]
        usual += sum(stays[1:-1])
    return usual


def utterances(heard: list[Heard]) -> Iterator[list[Heard]]:
    """`heard`, cut at each pause that is long enough. The last part may have none."""
    first = 0
    for index, word in enumerate(heard, 1):
        if word.pause >= word.needed or index == len(heard):
            yield heard[first:index]
            first = index


class _WithPauses(nn.Module):
    """The graphs of `models`, with silence under the name of each kind of pause."""

    def __init__(self, models: WordModels | ProductHMM) -> None:
        super().__init__()
        self.models = models
        self.names = [*(word for word in models.vocabulary if word != SILENCE), *_PAUSES]

    def graphs(self) -> dict[str, Graph]:
        graphs = self.models.graphs()
        return {name: graphs[SILENCE if name in _PAUSES else name] for name in self.names}


class _Looped(Grammar):
    def __post_init__(self) -> None:
        """It is made from a grammar that was checked, and may be larger than that could be."""


@lru_cache(maxsize=4)
def _looped(grammar: Grammar, vocabulary: tuple[str, ...], word_penalty: float) -> Grammar:
    """Node 0 lies between utterances, node 1 within speech outside the grammar, and the grammar's own follow."""
    arcs = [WordArc(0, 0, "$optional", 0.0), WordArc(1, 0, "$optional", 0.0), WordArc(1, 1, "$optional", 0.0)]
    for word in vocabulary:
        arcs += [WordArc(0, 1, word, -word_penalty - _STRAY), WordArc(1, 1, word, -word_penalty - _STRAY)]
    for source, target, word, log_weight in grammar.arcs:
        arcs.append(WordArc(source + 2, target + 2, word, log_weight - word_penalty))
        if source == 0:
            arcs.append(WordArc(0, target + 2, word, log_weight - word_penalty))
    goes_on = {arc.source for arc in grammar.arcs}
    for node, log_final in enumerate(grammar.log_final):
        kind = "$unfinished" if log_final == -math.inf else "$optional" if node in goes_on else "$finished"
        if node in goes_on:
            arcs.append(WordArc(node + 2, node + 2, kind, 0.0))
        if log_final > -math.inf:
            arcs.append(WordArc(node + 2, 0, kind, log_final))
    return _Looped(grammar.num_nodes + 2, tuple(arcs), (0.0,) * (grammar.num_nodes + 2))
