"""Models of any words that can be spelled in their units."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property

from torch import Tensor, nn

from avsr_torch.language.pronunciations import Pronunciations
from avsr_torch.language.subwords.graphs import SubwordGraphs
from avsr_torch.language.subwords.spelling import GARBAGE, Speller
from avsr_torch.language.subwords.tying import MAX_UNITS, Tying
from avsr_torch.language.word_models import WordModels


class SubwordModels(nn.Module):
    """Stands in for `WordModels`. Each unit has a chain of states, whose score columns depend on its neighbours.

    Args:
        units: the chains and their transitions, with a unit in the place of each word.
        tying: the columns. Silence has the last ones.
        by_letters: whether a word that `pronunciations` lack is spelled by its letters.
        added: the words that `with_pronunciations` has brought.

    >>> words = SubwordModels.untied(["N", "OW"], Pronunciations({"no": "N OW", "own": "OW N"}))
    >>> words.missing(["own", "known"]), words.num_columns
    (['known'], 12)
    """

    def __init__(
        self,
        units: WordModels,
        tying: Tying,
        pronunciations: Pronunciations,
        by_letters: bool = False,
        added: Sequence[str] = (),
    ) -> None:
        super().__init__()
        self.units, self.tying, self.pronunciations = units, tying, pronunciations
        self.by_letters, self.added = by_letters, tuple(added)
        self.speller = Speller(units.vocabulary, pronunciations, by_letters)
        self.silence_states, self.sizes, self.num_columns = units.silence_states, tying.sizes, tying.num_columns

    @classmethod
    def untied(
        cls, units: Sequence[str], pronunciations: Pronunciations | None, states: int = 3, silence_states: int = 3
    ) -> "SubwordModels":
        """Models that ignore the neighbours, as training begins with. Without `pronunciations`, units are letters."""
        if len(units) > MAX_UNITS or min(states, silence_states) < 2:
            got = f"{len(units):,} units, and {states} and {silence_states} states"
            raise ValueError(
                f"expected at most {MAX_UNITS} units, and 2 states or more for each and for silence: {got}"
            )
        chains = WordModels(dict.fromkeys([*units, GARBAGE], states), silence_states, skips=False)
        spelled = pronunciations is None
        return cls(chains, Tying.without_context(chains.sizes), pronunciations or Pronunciations({}), spelled)

    def with_tying(self, tying: Tying) -> "SubwordModels":
        """The same units, with other columns."""
        return SubwordModels(self.units, tying, self.pronunciations, self.by_letters, self.added)

    def with_pronunciations(self, more: Pronunciations) -> "SubwordModels":
        """With further words, and with these pronunciations in the place of any that a word had."""
        added = list(dict.fromkeys([*self.added, *more]))
        return SubwordModels(self.units, self.tying, self.pronunciations | more, self.by_letters, added)

    @cached_property
    def vocabulary(self) -> tuple[str, ...]:
        """The dictionary's words."""
        return tuple(self.pronunciations)

    @property
    def log_transitions(self) -> Tensor:
        """Those of `units`."""
        return self.units.log_transitions

    def update(self, counts: Tensor) -> None:
        self.units.update(counts)

    def graphs(self, log_transitions: Tensor | None = None) -> SubwordGraphs:
        """For a `Decoder`. They are differentiable in `log_transitions`, by default their own."""
        return SubwordGraphs(self.units.graphs(log_transitions), self.tying, self.speller, self.added)

    lexicon = graphs

    def missing(self, words: Iterable[str]) -> list[str]:
        """Those of the words that can't be spelled in these units."""
        return [word for word in words if not self.speller(word)]

    def chains_of(self, word: str) -> Sequence[int]:
        """The places in `sizes` of the units of the word's shortest pronunciation."""
        return min((units for units, _ in self._guesser(word)), key=len)

    def length(self, word: str) -> int:
        """Its fewest states."""
        return sum(self.units.sizes[unit] for unit in self.chains_of(word))

    def shortest(self, words: Iterable[str]) -> int:
        """The fewest frames that can hold `words`, or silence alone if there are none."""
        return sum(map(self.length, words)) or self.silence_states

    @cached_property
    def _guesser(self) -> Speller:
        return replace(self.speller, guesses=True)


AnyWordModels = WordModels | SubwordModels
