"""The one decoder."""

import sys
from collections.abc import Mapping, Sequence
from copy import copy
from math import inf
from numbers import Integral, Real
from typing import Any, Literal

import torch
from torch import Tensor

from avsr_torch.decoding.boosting import Boost
from avsr_torch.decoding.confidence import mean_posterior
from avsr_torch.decoding.ctc_tokens import Tokens
from avsr_torch.decoding.exact import graph_for
from avsr_torch.decoding.finder import PathFinder
from avsr_torch.decoding.frames import checked_batch, unpadded
from avsr_torch.decoding.hypothesis import Confidence, Hypothesis, read_path
from avsr_torch.decoding.search import Search
from avsr_torch.decoding.space import Language, SearchSpace
from avsr_torch.decoding.texts import Text, Texts
from avsr_torch.decoding.units import CTCUnits, Settings, units_of
from avsr_torch.hmm import Graph, log_likelihood
from avsr_torch.hmm.batch import Lengths
from avsr_torch.language import Pronunciations

MAX_NBEST = 1000
_RULES: dict[str, tuple[type, float, float, str]] = {  # each setting's type and range, and those in words
    "lm_weight": (float, 0, sys.float_info.max, "a finite number of at least 0"),
    "word_penalty": (float, -sys.float_info.max, sys.float_info.max, "a finite number"),
    "beam": (float, sys.float_info.min, inf, "a number above 0"),
    "max_active": (int, 1, inf, "a whole number of at least 1"),
    "nbest": (int, 1, MAX_NBEST, f"a whole number from 1 to {MAX_NBEST}"),
}


class Decoder:
    """Finds the words in scores, aligns known texts with them, and sums over their paths.

    Args:
        words: each word's graph, as `WordModels.graphs()` gives them; or what `SubwordModels.graphs()` gives. `SILENCE`
            may come between any two words. Any other name with a space is a sound that is not speech, and is left out
            of the words.
        language: a `Grammar`, an `NGram`, or None for any sequence of words.
        lm_weight: multiplies the language's log probabilities.
        word_penalty: nats that each word costs.
        boost: phrases to favour, or a mapping from each to its bonus in nats.
        confidence: gives each word its confidence. With None, all have 1.
        search: `"auto"` is exact where the graph is small enough, and otherwise uses the beam.
        beam: how many nats a path may fall behind the best.
        max_active: how many paths the beam keeps at most.

    The settings that are left out get values that suit the model and the language.

    >>> from avsr_torch.language import Grammar
    >>> decoder = Decoder.ctc("-|nof", language=Grammar.from_phrases([["on"], ["off"]]))
    >>> log_probs = (8 * torch.eye(5)[[0, 3, 4, 0, 4]]).log_softmax(1)  # -of-f
    >>> [each.text for each in decoder.decode(log_probs[None], nbest=2)[0]]
    ['off', 'on']
    """

    def __init__(
        self,
        words: Mapping[str, Graph] | CTCUnits,
        language: Language = None,
        *,
        lm_weight: float | None = None,
        word_penalty: float | None = None,
        boost: Boost = (),
        confidence: Confidence | None = mean_posterior,
        search: Literal["auto", "exact", "beam"] = "auto",
        beam: float | None = None,
        max_active: int | None = None,
    ) -> None:
        if search not in ("auto", "exact", "beam"):
            raise ValueError(f"search must be 'auto', 'exact' or 'beam', got {search!r}")
        self._units = words if isinstance(words, CTCUnits) else units_of(words)
        self._given = _checked(lm_weight=lm_weight, word_penalty=word_penalty, beam=beam, max_active=max_active)
        self._confidence, self._space = confidence, SearchSpace(self._units, language, lm_weight, boost)
        self._finder = PathFinder(self._space, search, self._space.defaults._replace(**self._given))

    @classmethod
    def ctc(
        cls,
        tokens: Sequence[str] | Mapping[str, int],
        blank: int = 0,
        separator: str | None = "|",
        language: Language = None,
        *,
        pronunciations: Pronunciations | None = None,
        **settings: Any,
    ) -> "Decoder":
        """A decoder for a CTC model's log probabilities.

        Args:
            tokens: one for each column, or a mapping from each to its column. They match words in either case.
            blank: the blank's column.
            separator: the token between words; or None if there is none, as with SentencePiece's tokens or phones.
            pronunciations: the words' tokens, where those are not their letters.
            settings: any other arguments of `Decoder`.
        """
        if pronunciations is not None and not isinstance(pronunciations, Pronunciations):
            raise ValueError(f"pronunciations must be a Pronunciations, got {type(pronunciations).__name__}")
        dictionary = None if pronunciations is None else list(pronunciations)
        return cls(CTCUnits(Tokens(tokens, blank, separator, pronunciations), dictionary), language, **settings)

    @property
    def settings(self) -> Settings:
        """The `beam`, `max_active`, `lm_weight` and `word_penalty` with which it decodes."""
        return self._finder.settings

    def with_word_penalty(self, word_penalty: float) -> "Decoder":
        """A decoder that differs only in this, and shares the graph's structure."""
        return self._with(word_penalty=word_penalty)

    def with_beam(self, beam: float, max_active: int) -> "Decoder":
        """Likewise."""
        return self._with(beam=beam, max_active=max_active)

    def _with(self, **changes: Any) -> "Decoder":
        other, settings = copy(self), self.settings._replace(**_checked(**changes))
        other._finder = PathFinder(self._space, self._finder.mode, settings)
        return other

    @torch.no_grad()
    def decode(self, scores: Tensor, lengths: Lengths = None, nbest: int = 1) -> list[list[Hypothesis]]:
        """For each sequence of `scores` `[B, T, P]`, up to `nbest` hypotheses whose texts differ, best first.

        A sequence that no sentence fits, such as one that is too short, has none.
        """
        scores, lengths = checked_batch(scores, lengths, self._units.columns)
        lexicon, tags, rows = self._space.composition.lexicon, self._space.tags, unpadded(scores, lengths)
        found = self._finder.find(scores, rows, _checked(nbest=nbest)["nbest"])
        return [
            [read_path(path, lexicon, row, self._confidence, tags) for path in paths]
            for row, paths in zip(rows, found, strict=True)
        ]

    def start(self, nbest: int = 1, keep_scores: bool = True) -> Search:
        """Begin to decode a sequence that comes in chunks. See `Search` for `keep_scores`."""
        confidence = self._confidence if keep_scores else None
        return Search(self._finder, confidence, _checked(nbest=nbest)["nbest"], keep_scores)

    @torch.no_grad()
    def align(self, scores: Tensor, texts: Sequence[Text], lengths: Lengths = None) -> list[Hypothesis]:
        """Each text's best path through its sequence. A text is a string, or a sequence of words.

        The language, the boost and the penalty play no part. `FILLER`, if it has a graph, may come between any words.

        Raises:
            ValueError: a sequence is too short for its text, or a word has no model.
        """
        scores, lengths = checked_batch(scores, lengths, self._units.columns)
        settings = self._units.defaults["text"]._replace(**self._given)
        readings = Texts(self._units, texts, len(scores)).align(scores, lengths, self._finder.mode, settings)
        return [
            reading.hypothesis(row, self._confidence, self._space.tags)
            for row, reading in zip(unpadded(scores, lengths), readings, strict=True)
        ]

    def log_likelihood(self, scores: Tensor, texts: Sequence[Text] | None = None, lengths: Lengths = None) -> Tensor:
        """`[B]`: the log of the sum over all paths of each text, exact and differentiable; -inf where there is none.

        For a CTC model of letters this is minus `ctc_loss`, with one separator between words. Without `texts`, the sum
        is over all the language's sentences, each with its weight, its boost and its penalties.
        """
        scores, lengths = checked_batch(scores, lengths, self._units.columns)
        if texts is None:
            composition, expansion = self._space.summed
            graph = graph_for(scores, composition.lexicon, [expansion], self.settings.word_penalty)
        else:
            known = Texts(self._units, texts, len(scores))
            if len(scores) == 0:
                return scores.sum((1, 2))
            graph = known.graph(scores)
        return log_likelihood(scores, graph, lengths)


def _checked(**settings: Any) -> dict[str, Any]:
    """Those of the settings that are given, as plain numbers."""
    given = {name: value for name, value in settings.items() if value is not None or name == "nbest"}
    for name, value in given.items():
        kind, lowest, highest, expected = _RULES[name]
        if not isinstance(value, Integral if kind is int else Real) or not lowest <= float(value) <= highest:
            raise ValueError(f"{name} must be {expected}, got {value!r}")
    return {name: _RULES[name][0](value) for name, value in given.items()}
