"""One way through a recogniser: features to scores, scores to utterances, and utterances to judged words."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from avsr_torch.decoding.background import BLOCK, OTHER, with_background
from avsr_torch.decoding.continuous import ContinuousDecoder, Utterance
from avsr_torch.errors import InputError
from avsr_torch.features import FRAME_RATE, Stream
from avsr_torch.language import Grammar, NGram
from avsr_torch.language.subwords.models import AnyWordModels
from avsr_torch.recognition.confidence import Confidence, of_utterance, word_cues
from avsr_torch.recognition.fusion import Fusion
from avsr_torch.recognition.observations import Observations
from avsr_torch.recognition.scoring import Scorer, Scores
from avsr_torch.recognition.timing import spoken_frames
from avsr_torch.recognition.transcript import joined
from avsr_torch.recognition.words import Alternative, Event, Word

STEP = BLOCK
"""Frames. Stretches begin at a multiple of this: on a step of the networks, and on a picture at 25 a second."""

_CONTEXT = 120  # frames on each side of a stretch, for the networks and the fusion rules
_FUSED_AT_ONCE = 1_200_000  # scores a thread; on a CPU, more than this leave the cache before the search reads them
_UNCALIBRATED = Confidence()


class Reading(NamedTuple):
    """A sequence's accepted utterances, or if there are none, the most confident of the `rejected` ones."""

    text: str
    rejected: bool
    alternatives: tuple[Alternative, ...] = ()


@dataclass(frozen=True)
class Pipeline:
    """The parts of a `Recognizer` that one of its fusions uses.

    Attributes:
        name: of the fusion, for errors.
        streams: those whose features the fusion reads.
        lm_weight: multiplies the language's log probabilities.
        threshold: the least confidence of an accepted utterance.
        transforms: by stream, the map of the speaker whose `stretch`es are scored.
    """

    name: str
    streams: Mapping[str, Stream]
    scorer: Scorer
    fusion: Fusion
    words: AnyWordModels
    language: Grammar | NGram
    lm_weight: float
    threshold: float
    transforms: Mapping[str, Tensor]

    @property
    def device(self) -> torch.device:
        return next(self.words.parameters()).device

    @cached_property
    def decoder(self) -> ContinuousDecoder:
        return self.decoder_with(self.fusion.word_penalty)

    @cached_property
    def hasty(self) -> ContinuousDecoder:
        """The decoder of a first pass."""
        return self._kept(("hasty", self.fusion.word_penalty), self.decoder.hasty)

    def decoder_with(self, word_penalty: float) -> ContinuousDecoder:
        def build() -> ContinuousDecoder:
            return ContinuousDecoder(self.fusion.graphs(self.words), self.language.automaton, self.lm_weight)

        plain = self._kept("plain", build)
        return self._kept(word_penalty, lambda: plain.with_word_penalty(word_penalty))

    def _kept(self, key: Hashable, build: Callable[[], ContinuousDecoder]) -> ContinuousDecoder:
        return self.fusion.kept(self.words, self.language, (self.lm_weight, key), build)

    def lacking(self, path: object) -> InputError:
        """The error for a recording that has none of the streams."""
        sources = {name: stream.source for name, stream in self.streams.items()}
        media = " or ".join(sorted({name if each.medium == "array" else each.medium for name, each in sources.items()}))
        return InputError(f"{path}: has no {media}, which fusion {self.name!r} needs")

    def fused(self, scores: Scores) -> Tensor:
        """`[B, T, P]`, as the decoder reads them."""
        fusion = self.fusion
        return with_background(fusion(scores, self.words), fusion.informed(scores), fusion.silence(self.words))

    def stretch(self, observations: Observations, start: int, end: int) -> Tensor:
        """The same `[end - start, P]` for those frames of a batch of one. `start` is a multiple of `STEP`."""
        first = max(start - _CONTEXT, 0)
        near = observations.between(first, end + _CONTEXT)
        for name in self.transforms.keys() & self.streams.keys():
            near = near.with_transforms(name, [self.transforms[name]])
        return self.fused(self.scorer(near, self.fusion.streams))[0, start - first : end - first]

    @torch.no_grad()
    def read(self, scores: Scores, nbest: int | None = None) -> list[Reading]:
        """What each sequence of a batch says."""
        batch, frames = self.fusion.informed(scores).shape
        each_thread = max(_FUSED_AT_ONCE // max(frames * sum(self.fusion.sizes(self.words)), 1), 1)
        step = each_thread * torch.get_num_threads() if self.device.type == "cpu" else max(batch, 1)
        parts = (scores.rows(slice(first, first + step)) for first in range(0, batch, step))
        found = (each for part in parts for each in self.decoder.decode(self.fused(part), part.lengths.tolist()))
        return [self.reading(utterances or (), nbest) for utterances in found]

    def reading(self, utterances: Sequence[Utterance], nbest: int | None = None) -> Reading:
        """What a sequence with these utterances says."""
        sentences = list(filter(is_evident, utterances))
        sure = [of_utterance(self.confidences(each)) if self.threshold else 0.0 for each in sentences]
        accepted = [each for each, confidence in zip(sentences, sure, strict=True) if self._accepts(confidence)]
        said = accepted or ([sentences[sure.index(max(sure))]] if sentences else [])
        alternatives = joined([self._alternatives(each, nbest) for each in said], nbest) if nbest else ()
        return Reading(" ".join(each.text for each in said), bool(said) and not accepted, alternatives)

    def event(self, utterance: Utterance, nbest: int | None = None) -> Event:
        """The final event of an utterance, which has no words if that is rejected."""
        words = self.timed_words(utterance)
        new = words[utterance.told :]
        rejected = Event(True, new[0].start, new[-1].end, ())
        if not is_evident(utterance) or not self._accepts(of_utterance([word.confidence for word in words])):
            return rejected
        tags = self.language.tags([word.word for word in words]) if isinstance(self.language, Grammar) else ()
        return replace(rejected, words=new, tags=tags, alternatives=self._alternatives(utterance, nbest))

    def timed_words(self, utterance: Utterance) -> tuple[Word, ...]:
        """In seconds of the recording."""
        spoken, first = spoken_frames(utterance.words, utterance.columns.tolist()), utterance.first
        return tuple(
            Word(each.word, (first + each.start) / FRAME_RATE, (first + each.end) / FRAME_RATE, confidence)
            for each, confidence in zip(spoken, self.confidences(utterance), strict=True)
        )

    def cues(self, utterance: Utterance) -> Tensor:
        """`[words, cues]`, as a `Confidence` reads them."""
        states = [self.words.length(each.word) for each in utterance.words]
        return word_cues(utterance, self.fusion.sizes(self.words), states)

    def confidences(self, utterance: Utterance) -> list[float]:
        """A word where nothing is heard or seen has none."""
        chances = (self.fusion.confidence or _UNCALIBRATED)(self.cues(utterance)).tolist()
        return [chance * seen for chance, seen in zip(chances, evident_words(utterance), strict=True)]

    def _accepts(self, confidence: float) -> bool:
        return self.threshold < 1 and confidence >= self.threshold

    def _alternatives(self, utterance: Utterance, nbest: int | None) -> tuple[Alternative, ...]:
        found = self.decoder.alternatives(utterance, nbest) if nbest else []
        told = "".join(f"{each.word} " for each in utterance.words[: utterance.told])
        return tuple(Alternative(text.removeprefix(told), score) for text, score in found if text.startswith(told))


def evident_words(utterance: Utterance) -> list[bool]:
    """Which of its words have a frame on which something is heard or seen."""
    informed = utterance.scores[:, OTHER].isfinite().numpy(force=True)
    return [bool(informed[each.start : each.end].any()) for each in utterance.words]


def is_evident(utterance: Utterance) -> bool:
    """Whether most of its words are."""
    return 2 * sum(evident_words(utterance)) > len(utterance.words)


def on_step(frame: int) -> int:
    return max(frame - frame % STEP, 0)
