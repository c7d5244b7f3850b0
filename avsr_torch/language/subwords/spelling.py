"""The units that words are made of."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from avsr_torch.language.automaton import UNKNOWN
from avsr_torch.language.lexicon_graph import is_speech
from avsr_torch.language.pronunciations import Pronunciation, Pronunciations

GARBAGE = "(unknown word)"
"""The unit that stands for the whole of a word without a pronunciation, in training and in alignments."""

Spelling = tuple[tuple[int, ...], float]
"""The numbers of a word's units, and the log weight of saying it so."""


def letters_of(word: str) -> tuple[str, ...]:
    """Apostrophes, hyphens and other punctuation are silent."""
    return tuple(letter for letter in word if not unicodedata.category(letter).startswith("P"))


@dataclass(frozen=True, eq=False)
class Speller:
    """Looks words up in `pronunciations`. If `by_letters`, any other word is its letters; with `guesses`, `GARBAGE`."""

    units: Sequence[str]
    pronunciations: Pronunciations
    by_letters: bool
    guesses: bool = False

    def __call__(self, word: str) -> list[Spelling]:
        """The word's pronunciations that have only these units."""
        if word == UNKNOWN or not is_speech(word):
            return []
        ways = self.pronunciations.get(word) or ([Pronunciation(letters_of(word))] if self.by_letters else [])
        numbered = ((tuple(map(self._numbers.get, units)), log_weight) for units, log_weight in ways)
        found: list = [each for each in numbered if each[0] and None not in each[0]]
        return found or ([((self._numbers[GARBAGE],), 0.0)] if self.guesses else [])

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {unit: number for number, unit in enumerate(self.units)}
