"""The stage that teaches each fusion its words' confidences, and sets the thresholds of rejection."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from statistics import mean

import jiwer
import torch

from avsr_torch.decoding.background import with_background
from avsr_torch.errors import InputError
from avsr_torch.language import SubwordModels
from avsr_torch.recognition import Recognizer
from avsr_torch.recognition.confidence import Confidence, uncalibrated_thresholds
from avsr_torch.recognition.pipeline import Pipeline, evident_words, is_evident
from avsr_torch.recognition.robust import RobustMixture
from avsr_torch.recognition.scoring import Scores
from avsr_torch.training.data.copies import AugmentedExample, extracted, held_out_copies
from avsr_torch.training.data.examples import Batch
from avsr_torch.training.data.selection import spread
from avsr_torch.training.running.passes import Statistics
from avsr_torch.training.stages.confidence.thresholds import Outcome, thresholds
from avsr_torch.training.stages.context import Context

log = logging.getLogger(__name__)

_FEWEST_CLIPS = 20
_OPEN_FRAMES, _OPEN_COPIES = 25_000, 3  # of dev clips, and those clips for each copy
_COMMAND_WORDS = 3  # at most, on average
_COPIES_FOR_OTHERS = 150  # at most; only the default fusion has thresholds, which need more
_COUNTS = {"original": 4.0, "faint": 1.0, "noisy": 1.0, "empty": 2.0}  # how many utterances a copy stands for
_UNKNOWN_IN_NOISE = 0.01  # of the usual share: doubt that noise has caused must not count against a word


@dataclass
class Calibration:
    """Learns from copies of clips that the emission models have not heard. No later stage should change the model.

    With few such clips, nothing is fitted. A word stands for an unknown one when it is struck from the model, or one of
    its units is.
    See `conf/stages/confidence.yaml`.
    """

    copies: int
    unknown: float
    strictness: float
    lost: float

    def __post_init__(self) -> None:
        counted = type(self.copies) is int and self.copies > 0
        if not (counted and self.unknown > 0 and self.strictness >= 0 and 0 <= self.lost <= 1):
            raise InputError(
                "stages.confidence needs copies from 1 up, unknown above 0, a strictness of 0 or more and lost from 0 "
                f"to 1, got {self}"
            )

    def fusions(self, streams: Sequence[str]) -> Sequence[str]:
        return ()

    def __call__(self, context: Context) -> Context:
        model, default = context.model, context.model.default_fusion
        if len({example.utterance for example in context.dev}) < _FEWEST_CLIPS:
            limits = self._uncalibrated(context)
        else:
            outcomes = self._outcomes(context, self._held_out(context))
            own = {name: [each for each in outcomes.get(name, ()) if each.right] for name in model.fusions}
            fitted = {name: _fitted(each) for name, each in own.items() if each}
            for name, confidence in fitted.items():
                model.fusions[name].confidence = confidence
            limits = thresholds(fitted[default], own[default], self.strictness, self.lost) if own[default] else None
        if model.constraint is None:  # where any words may be said, none is unknown
            model.strict_threshold = limits[1] if limits else None
        elif limits is None:
            log.warning("Too few clips are held out to calibrate confidences, so unknown words won't be rejected")
        else:
            model.threshold, model.strict_threshold = limits if self.strictness else (0.0, 0.0)
            model.rejecting = (default,)
            message = "A confidence below %.2f is rejected, or below %.2f with --threshold strict"
            log.info(message, model.threshold, model.strict_threshold)
        return context

    def _uncalibrated(self, context: Context) -> tuple[float, float] | None:
        """The thresholds of an unfitted `Confidence`, if the default fusion reads the kind of scores that it suits."""
        model = context.model
        fusion, emissions = model.fusion(), model.scorer.emissions
        if isinstance(model.words, SubwordModels):
            return None
        if not any(name in emissions and isinstance(emissions[name], RobustMixture) for name in fusion.streams):
            return None
        fusion.confidence = Confidence()
        brief = mean(len(example.words) for example in context.train) <= _COMMAND_WORDS
        default, strict = uncalibrated_thresholds(commands=brief and len(model.streams) == 1)
        return strict if self.lost == 1 else default, strict

    def _held_out(self, context: Context) -> list[AugmentedExample]:
        medium = next(iter(context.model.streams.values())).source.medium
        dev, copies = context.dev, self.copies
        if context.model.constraint is None:  # a search among any words is slow, and slower still in noise
            dev = spread(dev, [each.length for each in dev], _OPEN_FRAMES)
            copies = min(copies, len(dev) // _OPEN_COPIES)
        made = held_out_copies(dev, copies, medium, context.seed)
        return [each for each in extracted(made, context.corpus, "augmenting the dev clips") if each.example.usable]

    def _outcomes(self, context: Context, copies: Sequence[AugmentedExample]) -> Statistics:
        model, step = context.model, math.ceil(len(copies) / _COPIES_FOR_OTHERS)
        streams = list(dict.fromkeys(stream for fusion in model.fusions.values() for stream in fusion.streams))

        def collect(batch: Batch) -> Statistics:
            numbers, found = list(batch.indices), {}
            own = [copies[number] for number in numbers]
            scores = model.scorer(batch.observations, streams)
            _lose_streams(context, scores, streams, own, numbers)
            scores = _with_brief_noises(model, scores, own, numbers)
            for name in model.fusions:
                pipeline, is_default = model.pipeline(name), name == model.default_fusion
                counts = [_COUNTS[copies[n].kind] * (is_default or n % step == 0) for n in numbers]
                found[name] = _judged(pipeline, scores, own, counts)
                if is_default and model.constraint:
                    found[name] += self._with_unknown_words(pipeline, scores, own, numbers)
            return found

        batches = context.corpus.decoding_batches([copy.example for copy in copies], model.streams)
        return context.runner.total("calibrating confidences", model.eval(), batches, collect)

    def _with_unknown_words(
        self, pipeline: Pipeline, scores: Scores, copies: list[AugmentedExample], numbers: list[int]
    ) -> list[Outcome]:
        struck, counts = [], []
        for copy, number in zip(copies, numbers, strict=True):
            said = copy.example.words if copy.kind != "empty" else ()
            chains = pipeline.words.chains_of(said[number % len(said)]) if said else [-1]
            struck.append(chains[len(chains) // 2])
            # In a long sentence, one unknown word can't be told from a misheard one, and counts for little.
            share = self.unknown * (_UNKNOWN_IN_NOISE if copy.kind == "noisy" else 1) / len(said) ** 2 if said else 0
            counts.append(share * _COUNTS[copy.kind])
        return [each._replace(unknown=True) for each in _judged(pipeline, scores, copies, counts, struck)]


def _fitted(outcomes: Sequence[Outcome]) -> Confidence:
    right = torch.tensor([right for each in outcomes for right in each.right])
    counts = torch.tensor([each.weight for each in outcomes for _ in each.right])
    confidence = Confidence()
    confidence.fit(torch.cat([each.cues for each in outcomes]), right, counts)
    return confidence


def _judged(
    pipeline: Pipeline,
    scores: Scores,
    copies: Sequence[AugmentedExample],
    counts: Sequence[float],
    struck: Sequence[int] | None = None,
) -> list[Outcome]:
    """The outcome of each copy that counts, with the word or unit that is `struck` for it taken out of the model."""
    if not (rows := [row for row, count in enumerate(counts) if count]):
        return []
    fusion, words, scores = pipeline.fusion, pipeline.words, scores.rows(rows)
    fused = fusion(scores, words)
    if struck is not None:
        owners = torch.repeat_interleave(torch.tensor(fusion.sizes(words))).to(fused.device)
        fused = fused.masked_fill(owners == owners.new_tensor(struck)[rows, None, None], -math.inf)
    fused = with_background(fused, fusion.informed(scores), fusion.silence(words))
    outcomes = []
    for row, found in zip(rows, pipeline.decoder.decode(fused, scores.lengths.tolist()), strict=True):
        if sentences := list(filter(is_evident, found or ())):
            empty, heard = copies[row].kind == "empty", [word.word for each in sentences for word in each.words]
            right = right_words(() if empty else copies[row].example.words, heard)
            cues = torch.cat(list(map(pipeline.cues, sentences)))
            seen = [word for each in sentences for word in evident_words(each)]
            outcomes.append(Outcome(cues[seen], list(compress(right, seen)), counts[row], empty))
    return outcomes


def right_words(said: Sequence[str], found: Sequence[str]) -> list[bool]:
    """Which of the `found` words are right, as the word error rate counts them."""
    if len(said) < 2 and len(found) < 2:
        return [word in said for word in found]
    (chunks,) = jiwer.process_words(" ".join(said), " ".join(found)).alignments
    return [chunk.type == "equal" for chunk in chunks for _ in range(chunk.hyp_start_idx, chunk.hyp_end_idx)]


def _with_brief_noises(
    model: Recognizer, scores: Scores, copies: Sequence[AugmentedExample], numbers: Sequence[int]
) -> Scores:
    """Half of the empty copies are cut short, so that the words that are made of them are hurried."""
    lengths = scores.lengths.clone()
    for row, (copy, number) in enumerate(zip(copies, numbers, strict=True)):
        if copy.kind == "empty" and number % 2:
            lengths[row] = lengths[row].clamp(max=2 * model.words.shortest(copy.example.words))
    return scores._replace(lengths=lengths)


def _lose_streams(
    context: Context, scores: Scores, streams: Sequence[str], copies: Sequence[AugmentedExample], numbers: Sequence[int]
) -> None:
    """In some copies the first stream is missing, or the others are, or they stand still as in a face at rest."""
    model, (first, *others) = context.model, context.scored_streams
    for name in streams if others else ():
        values, valid = scores.scores[name], scores.valid[name]
        is_first = not set(model.scorer.parts([name])) & set(others)
        for row, (copy, number) in enumerate(zip(copies, numbers, strict=True)):
            ways = (
                ("still", "alone", "still alone") if copy.kind == "empty" else ("still", "alone", "without", *[""] * 8)
            )
            way = ways[number % len(ways)]
            if way in (("without", "still alone") if is_first else ("alone",)):
                valid[row] = False
            elif "still" in way and not is_first:
                if first in model.scorer.parts([name]):  # joined features can't be held apart
                    valid[row] = False
                values[row] = values[row, int(valid[row].int().argmax())].clone()
