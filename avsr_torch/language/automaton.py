"""The one form in which a search reads a language: a grammar, an n-gram model or a known text."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

UNKNOWN = "<unk>"
"""The word that stands for all those outside a vocabulary."""


@dataclass(frozen=True, eq=False)
class WordAutomaton:
    """A weighted automaton over words, in arrays. Weights are natural logarithms.

    Node `n` has the arcs from `first_arcs[n]` up to `first_arcs[n + 1]`, in the order of their words. Several may have
    the same word. A word that has no arc there is looked up from `backoffs[n]`, as in an n-gram model.
    """

    vocabulary: tuple[str, ...]
    start: int
    first_arcs: np.ndarray  # [N + 1] int64
    words: np.ndarray  # [A] int32, indices into the vocabulary
    targets: np.ndarray  # [A] int32
    log_weights: np.ndarray  # [A] float64
    log_final: np.ndarray  # [N] float64, after any backing off; -inf where no sentence ends
    backoffs: np.ndarray  # [N] int32, or -1
    log_backoffs: np.ndarray  # [N] float64

    @classmethod
    def from_arcs(
        cls,
        vocabulary: Sequence[str],
        sources: ArrayLike,
        targets: ArrayLike,
        words: ArrayLike,
        log_weights: ArrayLike,
        log_final: ArrayLike,
    ) -> "WordAutomaton":
        """One that starts at node 0 and never backs off, from its arcs in any order."""
        sources, words, log_final = (
            np.asarray(sources, np.int64),
            np.asarray(words, np.int32),
            np.array(log_final, float),
        )
        order, nodes = np.argsort(sources * len(vocabulary) + words, kind="stable"), len(log_final)
        return cls(
            tuple(vocabulary),
            0,
            np.searchsorted(sources[order], np.arange(nodes + 1)),
            words[order],
            np.asarray(targets, np.int32)[order],
            np.asarray(log_weights, float)[order],
            log_final,
            np.full(nodes, -1, np.int32),
            np.zeros(nodes),
        )

    @classmethod
    def from_text(cls, words: Sequence[str], anywhere: Sequence[str] = ()) -> "WordAutomaton":
        """Only `words`, with node `n` after `n` of them. Those of `anywhere` may also come at every node."""
        numbers = {word: number for number, word in enumerate(dict.fromkeys([*anywhere, *words]))}
        nodes = np.arange(len(words) + 1)
        loops, looped = nodes.repeat(len(anywhere)), [numbers[word] for word in anywhere] * len(nodes)
        return cls.from_arcs(
            list(numbers),
            np.concatenate([nodes[:-1], loops]),
            np.concatenate([nodes[1:], loops]),
            [numbers[word] for word in words] + looped,
            np.zeros(len(words) + len(loops)),
            np.where(nodes == len(words), 0.0, -np.inf),
        )

    @classmethod
    def loop(cls, words: Sequence[str]) -> "WordAutomaton":
        """Any number of the words, at no cost."""
        zeros = np.zeros(len(words))
        return cls.from_arcs(words, zeros, zeros, np.arange(len(words)), zeros, [0.0])

    @property
    def num_nodes(self) -> int:
        return len(self.log_final)

    @property
    def sources(self) -> np.ndarray:
        """`[A]`: the node that each arc leaves."""
        return np.repeat(np.arange(self.num_nodes), np.diff(self.first_arcs))

    @cached_property
    def is_open(self) -> bool:
        """Whether, like an n-gram model, it lets any word follow any other. Node 0 then has an arc for each."""
        return UNKNOWN in self._numbers or bool((self.backoffs >= 0).any())

    @cached_property
    def log_unigrams(self) -> np.ndarray:
        """A finite guess at each word's weight in any context: its arc's at node 0 if `is_open`, and otherwise 0."""
        guesses, arcs = np.zeros(len(self.vocabulary)), slice(self.first_arcs[1] if self.is_open else 0)
        log_weights = self.log_weights[arcs]
        guesses[self.words[arcs]] = log_weights.clip(log_weights.min(initial=0.0, where=np.isfinite(log_weights)))
        return guesses

    def is_sound(self) -> bool:
        """Whether every index lies inside its array, and backing off comes to an end."""
        nodes, arcs = self.num_nodes, len(self.words)
        return bool(
            len(self.first_arcs) - 1 == len(self.backoffs) == len(self.log_backoffs) == nodes > self.start >= 0
            and len(self.targets) == len(self.log_weights) == arcs
            and (np.diff(self.first_arcs, prepend=0, append=arcs) >= 0).all()
            and ((self.words >= 0) & (self.words < len(self.vocabulary))).all()
            and ((self.targets >= 0) & (self.targets < nodes)).all()
            and (self.backoffs < np.arange(nodes)).all()
        )

    def numbers(self, words: Sequence[str]) -> np.ndarray:
        """Each word's place in the vocabulary, or one past its end."""
        return np.array([self._numbers.get(word, len(self.vocabulary)) for word in words], np.int32)

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {word: number for number, word in enumerate(self.vocabulary)}
