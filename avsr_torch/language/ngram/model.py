"""The n-gram language model that users hold."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from functools import cached_property
from os import PathLike
from pathlib import Path

from avsr_torch.language.automaton import WordAutomaton
from avsr_torch.language.text import fold_word, split_words


class NGram:
    """A back-off n-gram language model over lower-case words. Get one with `NGram.read` or `NGram.estimate`.

    Attributes:
        order: The length of the longest n-grams.
        automaton: The model as a search reads it. Node 0 is the empty history, and has an arc for every word. An arc
            or a back-off weight is `-inf` where the file gives a probability of 0.
    """

    UNKNOWN = "<unk>"
    """The word that stands for all those outside the vocabulary."""

    def __init__(self, automaton: WordAutomaton, order: int) -> None:
        self.automaton = automaton
        self.order = order

    @classmethod
    def read(cls, path: str | PathLike[str]) -> "NGram":
        """Read an ARPA file, gzipped or not.

        Raises:
            NGramError: The file can't be read, is damaged, or is over a limit.
        """
        from avsr_torch.language.ngram.loading import load  # Numba is imported on first use

        return cls(*load(Path(path), cls.UNKNOWN))

    @classmethod
    def estimate(cls, sentences: Iterable[str | Sequence[str]], order: int = 3) -> "NGram":
        """A Kneser-Ney model of a small text, such as a corpus's transcripts. A sentence is a string, or its words."""
        from avsr_torch.language.ngram.loading import of_sentences

        listed = [split_words(each) if isinstance(each, str) else list(map(fold_word, each)) for each in sentences]
        if order < 2 or not any(listed):
            raise ValueError(f"expected some words, and an order of 2 or more, got {order}")
        return cls(*of_sentences(listed, order, cls.UNKNOWN))

    def __deepcopy__(self, _: object) -> "NGram":
        return self  # it never changes

    @property
    def vocabulary(self) -> tuple[str, ...]:
        """The words, with `UNKNOWN` and without `<s>` and `</s>`."""
        return self.automaton.vocabulary

    def log_probability(self, words: str | Iterable[str]) -> float:
        """The natural logarithm of a whole sentence's probability, with its end.

        Args:
            words: In either case, and without `<s>` and `</s>`. A string is split at its spaces.
        """
        model, total = self.automaton, 0.0
        node = model.start
        for spelling in words.split() if isinstance(words, str) else words:
            word = self._numbers.get(fold_word(spelling), self._numbers[self.UNKNOWN])
            while (arc := self._find_arc(node, word)) is None:
                total += model.log_backoffs[node]
                node = model.backoffs[node]
            total += model.log_weights[arc]
            node = model.targets[arc]
        return float(total + model.log_final[node])

    def __repr__(self) -> str:
        return f"NGram(order={self.order}, words={len(self.vocabulary)}, arcs={len(self.automaton.words)})"

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {word: number for number, word in enumerate(self.vocabulary)}

    def _find_arc(self, node: int, word: int) -> int | None:
        first, end = self.automaton.first_arcs[node : node + 2]
        arc = bisect_left(self.automaton.words, word, first, end)
        return arc if arc < end and self.automaton.words[arc] == word else None
