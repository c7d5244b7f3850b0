"""Finds the utterances in scores that may hold any number of them, and other sound."""

from collections.abc import Callable
from copy import copy
from itertools import dropwhile
from math import inf
from typing import NamedTuple

import numpy as np
from torch import Tensor

from avsr_torch.decoding.background import OTHER
from avsr_torch.decoding.decoder import Decoder
from avsr_torch.decoding.endpoints import Endpoint, Endpointer
from avsr_torch.decoding.hypothesis import Hypothesis, Segment
from avsr_torch.decoding.sentence_loop import looped, weighted, with_pauses
from avsr_torch.hmm import Graph
from avsr_torch.language.automaton import WordAutomaton
from avsr_torch.language.lexicon_graph import SILENCE, is_speech
from avsr_torch.language.subwords.graphs import SubwordGraphs

BRIEF, SHORT = 100, 1000
"""Frames. A recording of up to these lengths is presumed to hold exactly one sentence, and at least one."""

MARGIN = 20
"""Frames that an utterance keeps on each side, as far as they hold no other word."""

# For phones or letters under an n-gram model. The beam is in nats of that model, before its weight.
# Chosen on LibriSpeech's dev set.
_BEAM, _MAX_ACTIVE, _LEAST_WEIGHT = 13.5, 8000, 3.0
_HASTY_BEAM, _HASTY_ACTIVE = 0.75, 0.2


class Utterance(NamedTuple):
    """Words that belong together, and the stretch around them, which begins at frame `first` of the recording."""

    words: tuple[Segment, ...]  # in frames of the stretch
    first: int
    scores: Tensor  # [T, P]
    columns: np.ndarray  # [T], as the best path reads them
    told: int = 0  # how many of the words a live search gave earlier, when the sentence seemed to have ended

    @property
    def text(self) -> str:
        return " ".join(each.word for each in self.words)

    @property
    def end(self) -> int:
        """The frame of the recording at which the last word ends."""
        return self.first + self.words[-1].end


class ContinuousDecoder:
    """Reads scores `with_background`. Where `words` have no `SILENCE`, a sequence is always one sentence.

    Attributes:
        any_sentences: the decoder of any number of sentences.
        one_sentence: that of exactly one, with only silence around it.
    """

    def __init__(self, words: dict[str, Graph], language: WordAutomaton, lm_weight: float = 1.0) -> None:
        language = language if lm_weight == 1 else weighted(language, lm_weight)
        self.endpointer, self._finds_pauses = Endpointer(language), SILENCE in words
        self._may_be_empty = language.log_final[language.start] > -inf
        self.one_sentence = self.any_sentences = Decoder(words, language, lm_weight=1, confidence=None)
        if self._finds_pauses:
            self.any_sentences = Decoder(with_pauses(words, lm_weight), looped(language), lm_weight=1, confidence=None)
        if language.is_open and isinstance(words, SubwordGraphs):
            beam = _BEAM * max(lm_weight, _LEAST_WEIGHT)
            self.any_sentences = self.any_sentences.with_beam(beam, _MAX_ACTIVE)
            self.one_sentence = self.one_sentence.with_beam(beam, _MAX_ACTIVE)

    def with_word_penalty(self, word_penalty: float) -> "ContinuousDecoder":
        return self._changed(lambda decoder: decoder.with_word_penalty(word_penalty))

    def hasty(self) -> "ContinuousDecoder":
        """One with a narrower beam, for a first pass."""
        beam, max_active, *_ = self.any_sentences.settings
        return self._changed(lambda decoder: decoder.with_beam(_HASTY_BEAM * beam, int(_HASTY_ACTIVE * max_active)))

    def _changed(self, change: Callable[[Decoder], Decoder]) -> "ContinuousDecoder":
        other = copy(self)
        other.any_sentences, other.one_sentence = change(self.any_sentences), change(self.one_sentence)
        return other

    def decode(self, scores: Tensor, lengths: list[int], first: int = 0) -> list[list[Utterance] | None]:
        """The utterances of each sequence of `scores` `[B, T, P]`; None for one that is too short for any sentence.

        Args:
            first: the frame at which the scores begin, if they are the rest of a recording.
        """
        found: list[list[Utterance] | None] = [[] for _ in lengths]
        if self._finds_pauses:
            searched = [0 if first == 0 and length <= BRIEF else length for length in lengths]
            for row, best in enumerate(self.any_sentences.decode(scores, searched)):
                found[row] = self.ended(best[0], scores[row, : lengths[row]], first, inf) if best else []
        presumed = [not self._finds_pauses or (first == 0 and 0 < length <= SHORT) for length in lengths]
        if rows := [row for row, each in enumerate(found) if presumed[row] and not each]:
            for row, best in zip(rows, self.one_sentence.decode(scores[rows], [lengths[r] for r in rows]), strict=True):
                if best and (words := tuple(each for each in best[0].segments if is_speech(each.word))):
                    found[row] = [_cut_out(Endpoint(words, None), best[0], scores[row, : lengths[row]], 0, 0)]
                elif not best and not self._may_be_empty:
                    found[row] = None
        return found

    def ended(self, best: Hypothesis, scores: Tensor, first: int, now: float) -> list[Utterance]:
        """The utterances of a path that have ended by its frame `now`."""
        found, floor = [], 0
        for endpoint in self.endpointer(best.segments, now):
            found.append(_cut_out(endpoint, best, scores, first, floor))
            floor = endpoint.words[-1].end
        return found

    def alternatives(self, utterance: Utterance, nbest: int) -> list[tuple[str, float]]:
        """Texts and scores: its own, then the next best sentences for its stretch without the frames of other sound.

        Any that win only in the stretch alone have lost in the whole recording, and are left out.
        """
        scores = utterance.scores
        if self._finds_pauses:
            scores = scores[utterance.columns != scores.shape[1] + OTHER]
        found = [each for each in self.one_sentence.decode(scores[None], nbest=nbest)[0] if each.words]
        listed = [(each.text, each.score) for each in found]
        own = list(dropwhile(lambda each: each[0] != utterance.text, listed))
        return own or [(utterance.text, score) for _, score in listed[-1:]]


def _cut_out(endpoint: Endpoint, best: Hypothesis, scores: Tensor, first: int, floor: int) -> Utterance:
    start = max(endpoint.words[0].start - MARGIN, floor)
    end = min(endpoint.words[-1].end + MARGIN, endpoint.next_start or len(scores))
    words = tuple(each._replace(start=each.start - start, end=each.end - start) for each in endpoint.words)
    return Utterance(words, first + start, scores[start:end], best.columns[start:end])
