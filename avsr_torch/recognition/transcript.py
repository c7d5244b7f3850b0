"""What the recogniser says about a clip."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate, chain, pairwise, product
from os import PathLike, fspath

from avsr_torch.errors import InputError
from avsr_torch.recognition.formats import FORMATS
from avsr_torch.recognition.words import Alternative, Event, Word


@dataclass(frozen=True)
class Transcript:
    """The words in order, of a clip of `duration` seconds. `warnings` tell of what it lacked, such as a face."""

    words: tuple[Word, ...]
    warnings: tuple[str, ...] = ()
    duration: float = 0.0
    ends: tuple[int, ...] = ()  # how many words have been said when each utterance ends; () for a single one
    utterance_tags: tuple[tuple[str, ...], ...] = ()  # the JSGF tags that each utterance passes
    alternatives: tuple[Alternative, ...] | None = None  # the n-best list, if one was asked for
    phones: tuple[Word, ...] = ()  # in an alignment by a model of phones or letters, those of the words

    @classmethod
    def of_events(cls, events: Iterable[Event], duration: float, nbest: int | None = None) -> "Transcript":
        """The accepted utterances of a recording, one after another."""
        said = [event for event in events if event.final and event.words]
        return cls(
            tuple(word for event in said for word in event.words),
            duration=duration,
            ends=tuple(accumulate(len(event.words) for event in said)) if len(said) > 1 else (),
            utterance_tags=tuple(event.tags for event in said),
            alternatives=None if nbest is None else joined([event.alternatives for event in said], nbest),
        )

    @property
    def text(self) -> str:
        return " ".join(word.word for word in self.words)

    @property
    def tags(self) -> tuple[str, ...]:
        """The JSGF tags that the words pass, in order."""
        return tuple(chain(*self.utterance_tags))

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


def joined(lists: Sequence[Sequence[Alternative]], nbest: int) -> tuple[Alternative, ...]:
    """The `nbest` best texts of a recording, from the n-best list of each of its utterances."""
    if len(lists) < 2:
        return tuple(chain(*lists))
    texts: dict[str, float] = {}
    pairs = product(joined(lists[: len(lists) // 2], nbest), joined(lists[len(lists) // 2 :], nbest))
    for first, second in sorted(pairs, key=lambda pair: -pair[0].score - pair[1].score):
        texts.setdefault(f"{first.text} {second.text}", first.score + second.score)
        if len(texts) == nbest:
            break
    return tuple(map(Alternative._make, texts.items()))
