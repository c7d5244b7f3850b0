"""The sentences that a decoder chooses among. Each form of them is built when it is first needed, and kept."""

from collections.abc import Callable, Sequence
from functools import cached_property
from math import inf

from avsr_torch.decoding.beam_plan import UNIGRAMS_ONLY, Successors, successors
from avsr_torch.decoding.boosting import FORESEEN, Boost, boost_automaton
from avsr_torch.decoding.units import Settings, Subwords, Task, Units
from avsr_torch.language import Grammar, GrammarError, NGram
from avsr_torch.language.automaton import UNKNOWN, WordAutomaton
from avsr_torch.language.composition import Composition, Expansion

Language = Grammar | NGram | WordAutomaton | None

MAX_ARCS = 10_000_000
"""Of the largest graph that is expanded. It takes about 2 GB."""

# How likely a word outside an n-gram model is, and each of its letters. What the model itself gives `<unk>` depends
# too much on the tool that made it. Chosen on LibriSpeech's dev set.
_LOG_UNKNOWN, _LOG_LETTER = -12.0, -1.5
_ACTIVE_WITH_BOOST = 200


class SearchSpace:
    """An acoustic model's units under a language. The arguments are those of `Decoder`."""

    def __init__(self, units: Units, language: Language, lm_weight: float | None, boost: Boost) -> None:
        if not isinstance(language, Language):
            kind = type(language).__name__
            raise ValueError(f"language must be a Grammar, an NGram or None, got {kind}: each has .read for a file")
        self.units, self._boost = units, boost_automaton(boost)
        self.tags: Callable[[Sequence[str]], tuple[str, ...]] | None = None
        self.task: Task = "free"
        if language is None:
            extra = self._boost.vocabulary if UNKNOWN not in units.vocabulary else ()
            self.automaton = WordAutomaton.loop(list(dict.fromkeys([*units.vocabulary, *extra])))
        else:
            self.automaton = language if isinstance(language, WordAutomaton) else language.automaton
            self.task = "ngram" if self.automaton.is_open else "grammar"
            self.tags = language.tags if isinstance(language, Grammar) else None
        self._lm_weight = units.defaults[self.task].lm_weight if lm_weight is None else lm_weight
        if self.task == "grammar" and (missing := units.missing(self.automaton.vocabulary)):
            raise GrammarError(f"the grammar has {no_model(missing)}")
        if missing := units.missing(self._boost.vocabulary):
            raise ValueError(f"the boosted phrases have {no_model(missing)}")
        self._expansion: Expansion | None = None
        self._too_few = 0  # arcs

    @property
    def defaults(self) -> Settings:
        """Those of the task, with room in the beam for the largest bonus that one word can get."""
        usual = self.units.defaults[self.task]
        if (room := FORESEEN * float(self._boost.log_weights.max(initial=0.0))) == 0:
            return usual
        return usual._replace(beam=usual.beam + room, max_active=max(usual.max_active, _ACTIVE_WITH_BOOST))

    @cached_property
    def composition(self) -> Composition:
        """What `decode` searches."""
        log_unknown = 0.0, 0.0
        if self.task == "ngram" and UNKNOWN in self.automaton.vocabulary:
            own = self.automaton.log_unigrams[self.automaton.numbers([UNKNOWN])[0]]
            log_unknown = self._lm_weight * (_LOG_UNKNOWN - own), self._lm_weight * _LOG_LETTER
        lexicon = self.units.lexicon(self._words, False, log_unknown)
        return Composition(lexicon, self.automaton, self._lm_weight, self._boost)

    @cached_property
    def successors(self) -> Successors:
        """A CTC model's scores are so sharp that looking ahead by unigrams serves as well."""
        in_context = (
            self.task == "ngram" and isinstance(self.units, Subwords) and len(self.composition.lexicon.spellings)
        )
        return successors(self.composition) if in_context else UNIGRAMS_ONLY

    @cached_property
    def summed(self) -> tuple[Composition, Expansion]:
        """What `log_likelihood` sums over: each sentence as a known text would be spelled, and only once."""
        words = [word for word in self._words if word != UNKNOWN] if self.task != "free" else self.automaton.vocabulary
        composition = Composition(self.units.lexicon(words, True), self.automaton, self._lm_weight, self._boost)
        return composition, expanded(composition, "log_likelihood needs texts here")

    def expansion(self, max_arcs: int) -> Expansion | None:
        """The whole graph of `composition`, if it is known or has at most so many arcs."""
        if self._expansion is None and max_arcs > self._too_few:
            self._expansion, self._too_few = self.composition.expand(max_arcs), max_arcs
        return self._expansion

    @property
    def log_empty(self) -> float:
        """The score of no frames."""
        log_final = float(self.automaton.log_final[self.automaton.start])
        return self._lm_weight * log_final if log_final > -inf else -inf

    @property
    def _words(self) -> list[str]:
        extra = self.units.extra if self.task == "ngram" else ()
        return list(dict.fromkeys([*self.automaton.vocabulary, *self._boost.vocabulary, *extra]))


def expanded(composition: Composition, advice: str) -> Expansion:
    if (expansion := composition.expand(MAX_ARCS)) is None:
        raise ValueError(f"{advice}: the whole graph has over {MAX_ARCS:,} arcs")
    return expansion


def no_model(words: Sequence[str]) -> str:
    listed = ", ".join(map(repr, words[:5])) + (f" and {len(words) - 5} more" if len(words) > 5 else "")
    return f"the word{'s' * (len(words) > 1)} {listed}, for which there is no model or spelling"
