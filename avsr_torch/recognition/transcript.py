"""What the recogniser says about a clip."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Word:
    """A word, from `start` to `end` seconds into the clip.

    `confidence` is its posterior probability among what the grammar allows at that moment.
    """

    word: str
    start: float
    end: float
    confidence: float


@dataclass(frozen=True)
class Transcript:
    """The words in order. `warnings` tell of what the clip lacked, such as frames with no face."""

    words: tuple[Word, ...]
    warnings: tuple[str, ...] = ()

    @property
    def text(self) -> str:
        return " ".join(word.word for word in self.words)
