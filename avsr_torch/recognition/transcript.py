"""What the recogniser says about a clip."""

from dataclasses import dataclass
from itertools import pairwise
from os import PathLike, fspath

from avsr_torch.errors import InputError
from avsr_torch.recognition.formats import FORMATS


@dataclass(frozen=True)
class Word:
    """A word, from `start` to `end` seconds into the clip.

    `confidence` estimates the probability that it is right. Uncalibrated, it is its posterior within the grammar.
    """

    word: str
    start: float
    end: float
    confidence: float


@dataclass(frozen=True)
class Transcript:
    """The words in order, of a clip of `duration` seconds. `warnings` tell of what it lacked, such as a face."""

    words: tuple[Word, ...]
    warnings: tuple[str, ...] = ()
    duration: float = 0.0
    ends: tuple[int, ...] = ()  # how many words have been said when each utterance ends; () for a single one

    @property
    def text(self) -> str:
        return " ".join(word.word for word in self.words)

    @property
    def utterances(self) -> tuple[tuple[Word, ...], ...]:
        """The words of each of the grammar's sentences."""
        bounds = pairwise((0, *self.ends, len(self.words)))
        return tuple(self.words[first:last] for first, last in bounds if first < last)

    def format(self, name: str, path: str | PathLike[str] = "clip") -> str:
        """The content of a text, json, srt, vtt, ctm or textgrid file. JSON and CTM name the recording, by `path`.

        >>> print(Transcript((Word("stop", 0.4, 0.9, 0.98),)).format("ctm", "takes/first take.mp4"), end="")
        first_take 1 0.400 0.500 stop 0.9800
        """
        if name not in FORMATS:
            raise InputError(f"there is no format {name!r}; choose from {', '.join(FORMATS)}")
        return FORMATS[name].render(self, fspath(path))
