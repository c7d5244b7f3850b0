"""Pronunciation dictionaries: the units, such as phones or letters, that make up each word."""

import math
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from avsr_torch.language.pronunciation_files import PronunciationError, read_entries
from avsr_torch.language.text import fold_word

_VOWELS = "AA|AE|AH|AO|AW|AX|AXR|AY|EH|ER|EY|IH|IX|IY|OW|OY|UH|UW|UX"
_STRESSED = re.compile(rf"({_VOWELS})[012]", re.IGNORECASE)
_ENDS_IN_DIGIT = re.compile(r"[^\W\d]+\d+")


class Pronunciation(NamedTuple):
    """One way to say a word."""

    units: tuple[str, ...]
    log_weight: float = 0.0
    """The natural logarithm of its probability, or 0 if the dictionary has none."""


class Pronunciations(Mapping[str, tuple[Pronunciation, ...]]):
    """A mapping from lower-case words to their pronunciations, in the order given.

    Args:
        words: For each word, a string of units with spaces between them, or a list of alternatives. Each of those is
            such a string, a sequence of units or a `Pronunciation`. Of two with the same units, the likelier counts.

    >>> words = Pronunciations({"Yes": "Y EH S", "the": ["DH AH", "DH IY"]})
    >>> words["yes"]
    (Pronunciation(units=('Y', 'EH', 'S'), log_weight=0.0),)
    >>> words.units
    ('AH', 'DH', 'EH', 'IY', 'S', 'Y')
    """

    def __init__(self, words: Mapping[str, str | Iterable[str | Sequence[str] | Pronunciation]]) -> None:
        merged: dict[str, list[Pronunciation]] = {}
        for word, given in words.items():
            ways = list(map(_pronunciation, [given] if isinstance(given, str) else given))
            if not ways or not all(way.units for way in ways):
                raise PronunciationError(f"the word {word!r} has no pronunciation, or an empty one")
            if not all(-math.inf < way.log_weight <= 0 for way in ways):
                raise PronunciationError(f"the word {word!r} has a log weight that is above 0 or not finite")
            merged.setdefault(fold_word(word), []).extend(ways)
        self._words = {word: _distinct(ways) for word, ways in merged.items()}
        for word in merged:  # `split_words` reads comin' as comin and mr. as mr, which a transcript must still find
            if (bare := word.strip("'.")) and "." not in bare:
                self._words.setdefault(bare, self._words[word])

    @classmethod
    def read(cls, path: str | PathLike[str], keep_stress: bool = False) -> "Pronunciations":
        """Read a dictionary of CMUdict, Sphinx, Kaldi, the Montreal Forced Aligner or flashlight, gzipped or not.

        Args:
            keep_stress: Keep the digits of ARPAbet's vowels. Other digits, such as tones, always stay.

        Raises:
            PronunciationError: The file can't be read, is damaged, or is over a limit.
        """
        entries = read_entries(Path(path))
        inventory = {unit for _, units, _ in entries for unit in units}
        names = {unit: unit for unit in inventory} | ({} if keep_stress else _without_stress(inventory))
        words: dict[str, list[Pronunciation]] = {}
        for word, units, probability in entries:
            way = Pronunciation(tuple(map(names.__getitem__, units)), math.log(probability))
            words.setdefault(word, []).append(way)
        return cls(words)

    def without_stress(self) -> "Pronunciations":
        """As `read` gives them by default."""
        names = _without_stress(set(self.units))
        return Pronunciations(
            {
                word: [way._replace(units=tuple(names.get(unit, unit) for unit in way.units)) for way in ways]
                for word, ways in self._words.items()
            }
        )

    def to_dict(self) -> dict[str, list[Any]]:
        """As JSON: each pronunciation as a string of units, which is in a pair with its log weight unless that is 0."""
        return {
            word: [[" ".join(units), log_weight] if log_weight else " ".join(units) for units, log_weight in ways]
            for word, ways in self._words.items()
        }

    @classmethod
    def from_dict(cls, words: Mapping[str, Sequence[Any]]) -> "Pronunciations":
        """The inverse of `to_dict`."""
        return cls._of({word: tuple(map(_saved, ways)) for word, ways in words.items()})

    @classmethod
    def _of(cls, words: dict[str, tuple[Pronunciation, ...]]) -> "Pronunciations":
        made = cls({})
        made._words = words
        return made

    def __or__(self, other: "Pronunciations") -> "Pronunciations":
        """The words of both. One that both have takes the pronunciations of `other`."""
        return self._of(self._words | other._words)

    def __deepcopy__(self, _: object) -> "Pronunciations":
        return self  # it never changes

    @cached_property
    def units(self) -> tuple[str, ...]:
        """Every unit that a word has, sorted."""
        return tuple(sorted({unit for ways in self._words.values() for way in ways for unit in way.units}))

    def __getitem__(self, word: str) -> tuple[Pronunciation, ...]:
        return self._words[word]

    def __iter__(self) -> Iterator[str]:
        return iter(self._words)

    def __len__(self) -> int:
        return len(self._words)

    def __repr__(self) -> str:
        return f"Pronunciations(words={len(self)}, units={len(self.units)})"


def _pronunciation(way: str | Sequence[str] | Pronunciation) -> Pronunciation:
    if isinstance(way, Pronunciation):
        return way
    return Pronunciation(tuple(way.split() if isinstance(way, str) else way))


def _saved(way: Any) -> Pronunciation:
    units, log_weight = way if isinstance(way, list) else (way, 0.0)
    return Pronunciation(tuple(map(sys.intern, units.split())), log_weight)


def _distinct(ways: list[Pronunciation]) -> tuple[Pronunciation, ...]:
    best: dict[tuple[str, ...], Pronunciation] = {}
    for way in ways:
        if way.log_weight > best.setdefault(way.units, way).log_weight:
            best[way.units] = way
    return tuple(best.values())


def _without_stress(inventory: set[str]) -> dict[str, str]:
    """ARPAbet's vowels without their digits; or nothing if other letters have digits too, which are then tones."""
    numbered = {unit: _STRESSED.fullmatch(unit) for unit in inventory if _ENDS_IN_DIGIT.fullmatch(unit)}
    return {unit: match[1] for unit, match in numbered.items() if match} if all(numbered.values()) else {}
