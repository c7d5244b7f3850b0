"""What a search finds, and how a path through the lexicon is read as words."""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import compress, groupby, repeat
from typing import NamedTuple, TypeVar

import numpy as np
from torch import Tensor

from avsr_torch.language.automaton import UNKNOWN
from avsr_torch.language.lexicon_graph import TAIL, LexiconGraph, is_speech

Confidence = Callable[[Tensor, np.ndarray, np.ndarray], np.ndarray | Tensor]
"""From scores `[T, P]`, the path's columns `[T]` and the words' starts and ends `[N, 2]` to confidences `[N]`."""

Tags = Callable[[list[str]], tuple[str, ...]]
Row = TypeVar("Row", bound=tuple)


class Word(NamedTuple):
    """A word, spoken from frame `start` up to but not including `end`."""

    word: str
    start: int
    end: int
    confidence: float


class Segment(NamedTuple):
    """A word, a silence or another sound. `node` is where the language's automaton stands after it."""

    word: str
    start: int
    end: int
    node: int


@dataclass(frozen=True)
class Hypothesis:
    """One reading of a sequence.

    Attributes:
        text: the words, with a space between them.
        score: the log weight of its best path: the frames' scores, the transitions, the language and the penalties.
        words: each word with its frames and its confidence.
        tags: the JSGF tags that the sentence passes.
        segments: the words, and the silences and other sounds among them.
        columns: `[T]`, the score column that the path reads at each frame.
    """

    text: str
    score: float
    words: tuple[Word, ...]
    tags: tuple[str, ...]
    segments: tuple[Segment, ...] = field(repr=False)
    columns: np.ndarray = field(repr=False, compare=False)


class Path(NamedTuple):
    """A path through a lexicon graph, cut into N segments."""

    score: float
    states: np.ndarray  # [T]
    ends: np.ndarray  # [N], of which the last is T
    contexts: np.ndarray  # [N]: the language's state after each

    @classmethod
    def empty(cls, score: float) -> "Path":
        return cls(score, *np.zeros((3, 0), np.int64))


class Reading(NamedTuple):
    """A path whose N segments have their names."""

    score: float
    columns: np.ndarray  # [T] int64
    names: list[str]  # [N]
    ends: np.ndarray  # [N]
    nodes: np.ndarray  # [N]

    @classmethod
    def of(cls, path: Path, lexicon: LexiconGraph) -> "Reading":
        """A word that the path ends in, but that the prefix tree has not yet decided, is left out."""
        columns = lexicon.tables.columns[path.states].astype(np.int64)
        entries = lexicon.tables.entries[path.states[path.ends - 1]].tolist()
        if TAIL in entries:
            passed = lexicon.tables.entries[path.states]
            own = np.flatnonzero(passed != TAIL)
            entries = passed[own[own.searchsorted(path.ends) - 1]].tolist()
        names = [lexicon.names[entry] for entry in entries if entry >= 0]
        if lexicon.letters and UNKNOWN in names:
            bounds = [0, *path.ends.tolist()]
            for number in [number for number, name in enumerate(names) if name == UNKNOWN]:
                read = columns[bounds[number] : bounds[number + 1]].tolist()
                names[number] = "".join([lexicon.letters[column] for column, _ in groupby(read)])
        return cls(path.score, columns, names, path.ends[: len(names)], path.contexts[: len(names)] % (1 << 32))

    def hypothesis(self, scores: Tensor, confidence: Confidence | None, tags: Tags | None = None) -> Hypothesis:
        spans = np.zeros((len(self.names), 2), np.int64)
        spans[1:, 0], spans[:, 1] = self.ends[:-1], self.ends
        segments = _rows(Segment, self.names, *spans.T.tolist(), self.nodes.tolist())
        spoken = list(map(is_speech, self.names))
        names, spans = list(compress(self.names, spoken)), spans.compress(spoken, 0)
        values = [1.0] * len(names)
        if confidence is not None and names:
            values = confidence(scores, self.columns, spans).tolist()
        words = _rows(Word, names, *spans.T.tolist(), values)
        return Hypothesis(" ".join(names), self.score, words, tags(names) if tags else (), segments, self.columns)


def read_path(
    path: Path, lexicon: LexiconGraph, scores: Tensor, confidence: Confidence | None, tags: Tags | None = None
) -> Hypothesis:
    return Reading.of(path, lexicon).hypothesis(scores, confidence, tags)


def _rows(kind: type[Row], *fields: list) -> tuple[Row, ...]:
    """Named tuples from lists of their fields, three times as fast as by their constructor."""
    return tuple(map(tuple.__new__, repeat(kind), zip(*fields, strict=True)))
