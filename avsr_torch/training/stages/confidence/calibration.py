"""The stage that teaches each fusion its words' confidences, and sets the thresholds of rejection."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jiwer
import torch
from torch import Tensor, nn

from avsr_torch.errors import InputError
from avsr_torch.recognition import Recognizer
from avsr_torch.recognition.confidence import Confidence
from avsr_torch.recognition.decoding import Fusion, best_paths
from avsr_torch.recognition.scoring import Scores, features_name
from avsr_torch.training.data.batches import Batches
from avsr_torch.training.data.copies import AugmentedExample, extracted, held_out_copies
from avsr_torch.training.data.examples import Batch
from avsr_torch.training.running.passes import Statistics
from avsr_torch.training.stages.confidence.thresholds import Outcome, thresholds
from avsr_torch.training.stages.context import Context

log = logging.getLogger(__name__)

_FEWEST_CLIPS = 20
_COPIES_FOR_OTHERS = 150  # at most; only the default fusion has thresholds, which need more
_COUNTS = {"original": 4.0, "faint": 1.0, "noisy": 1.0, "empty": 2.0}  # how many utterances a copy stands for
_UNKNOWN_IN_NOISE = 0.01  # of the usual share: doubt that noise has caused must not count against a word


class _Trial(NamedTuple):
    """Copies that are scored in the same way: by the model, or else by a fold's `emissions` alone."""

    copies: Sequence[AugmentedExample]
    name: str | None = None
    emissions: nn.Module | None = None
    default_only: bool = False  # whether the other fusions skip them


@dataclass
class Calibration:
    """Learns from copies of clips that the emission models have not heard. No later stage should change the model.

    A word that is struck from the model stands for an unknown one. See `conf/stages/confidence.yaml`.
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
        model = context.model
        held_out = len({example.utterance for example in context.dev})
        folded = len({copy.example.utterance for fold in context.folds for copy in fold.copies})
        crossed = {model.default_fusion, *(fold.name for fold in context.folds)} if folded >= _FEWEST_CLIPS else set()
        crossed = {name for name in crossed if any(fold.name in model.fusions[name].streams for fold in context.folds)}
        names = [name for name in model.fusions if name in crossed or held_out >= _FEWEST_CLIPS]
        if model.default_fusion not in names:
            log.warning("Too few clips are held out to calibrate confidences, so unknown words won't be rejected")
        if not names:
            return context
        trials = [_Trial(fold.copies, fold.name, fold.emissions) for fold in context.folds]
        folds_have_dev = context.dev_is_held_out and crossed and len(model.streams) == 1
        if held_out and not folds_have_dev:
            copies = self._held_out(context)
            step = math.ceil(len(copies) / _COPIES_FOR_OTHERS)
            rest = [copy for number, copy in enumerate(copies) if number % step]
            trials += [_Trial(copies[::step]), _Trial(rest, default_only=True)]
        outcomes = self._outcomes(context, trials, names, crossed)
        for name in names:
            if own := [each for each in outcomes.get(name, ()) if each.right]:
                confidence = model.fusions[name].confidence = _fitted(own)
                if name == model.default_fusion:
                    # Folds have only the sound, so a few held-out clips are all that is known of the picture's part.
                    unsure = len(model.streams) > 1 and held_out < _FEWEST_CLIPS
                    default, strict = thresholds(confidence, own, self.strictness, self.lost, unsure)
                    model.threshold, model.strict_threshold, model.rejecting = default, strict, (name,)
                    log.info(
                        "A confidence below %.2f is rejected, or below %.2f with --threshold strict", default, strict
                    )
        return context

    def _held_out(self, context: Context) -> list[AugmentedExample]:
        medium = next(iter(context.model.streams.values())).source.medium
        made = held_out_copies(context.dev, self.copies, medium, context.seed)
        return [each for each in extracted(made, context.corpus, "augmenting the dev clips") if each.example.usable]

    def _outcomes(self, context: Context, trials: Sequence[_Trial], names: list[str], crossed: set[str]) -> Statistics:
        model = context.model
        parts = [
            context.corpus.decoding_batches(
                [copy.example for copy in trial.copies],
                model.scorer.parts([trial.name] if trial.name else model.streams),
            )
            for trial in trials
        ]

        def load(group: tuple[int, Sequence[int]]) -> tuple[int, Batch]:
            index, chosen = group
            return index, parts[index].load(chosen)

        def collect(loaded: tuple[int, Batch]) -> Statistics:
            index, batch = loaded
            chosen = list(batch.indices)
            trial, found = trials[index], {}
            copies = [trial.copies[number] for number in chosen]
            tried = [name for name in names if trial.name is None or name in crossed]
            tried = [name for name in tried if name == model.default_fusion or not trial.default_only]
            streams = list(dict.fromkeys(stream for name in tried for stream in model.fusions[name].streams))
            if trial.name is None:
                scores = model.scorer(batch.observations, streams)
                _lose_streams(context, scores, streams, copies, chosen)
                scores = _with_brief_noises(model, scores, copies, chosen)
            else:
                scores = _scores_of_fold(model, batch, trial, streams)
            for name in tried:
                fusion = model.fusions[name]
                fused = fusion(scores, model.words)
                found[name] = _judged(model, fusion, fused, scores, copies, [_COUNTS[copy.kind] for copy in copies])
                if name == model.default_fusion:
                    found[name] += self._with_unknown_words(model, fusion, fused, scores, copies, chosen)
            return found

        batches = Batches([(index, group) for index, part in enumerate(parts) for group in part.groups], load)
        modules = nn.ModuleList([model, *(trial.emissions for trial in trials if trial.emissions)]).eval()
        return context.runner.total("calibrating confidences", modules, batches, collect)

    def _with_unknown_words(
        self,
        model: Recognizer,
        fusion: Fusion,
        fused: Tensor,
        scores: Scores,
        copies: list[AugmentedExample],
        numbers: list[int],
    ) -> list[Outcome]:
        struck, counts, vocabulary = [], [], model.words.vocabulary
        for copy, number in zip(copies, numbers, strict=True):
            said = copy.example.words if copy.kind != "empty" else ()
            struck.append(vocabulary.index(said[number % len(said)]) if said else -1)
            # In a long sentence, one unknown word can't be told from a misheard one, and counts for little.
            share = self.unknown * (_UNKNOWN_IN_NOISE if copy.kind == "noisy" else 1) / len(said) ** 2 if said else 0
            counts.append(share * _COUNTS[copy.kind])
        owners = fusion.owners(model.words)
        fused = fused.masked_fill(owners == owners.new_tensor(struck)[:, None, None], -math.inf)
        return [each._replace(unknown=True) for each in _judged(model, fusion, fused, scores, copies, counts)]


def _fitted(outcomes: Sequence[Outcome]) -> Confidence:
    right = torch.tensor([right for each in outcomes for right in each.right])
    counts = torch.tensor([each.weight for each in outcomes for _ in each.right])
    confidence = Confidence()
    confidence.fit(torch.cat([each.cues for each in outcomes]), right, counts)
    return confidence


def _judged(
    model: Recognizer,
    fusion: Fusion,
    fused: Tensor,
    scores: Scores,
    copies: Sequence[AugmentedExample],
    counts: Sequence[float],
) -> list[Outcome]:
    network, outcomes = model.network_of(fusion), []
    heard = best_paths(fused, scores.lengths * fusion.informed(scores).any(1), network, model.words)
    every = fusion.cues(fused, scores, heard, network, model.words)
    for copy, count, (segments, _), cues in zip(copies, counts, heard, every, strict=True):
        found = [model.words.vocabulary[segment.word] for segment in segments]
        if count:
            empty = copy.kind == "empty"
            right = right_words(() if empty else copy.example.words, found)
            outcomes.append(Outcome(cues, right, count, empty))
    return outcomes


def right_words(said: Sequence[str], found: Sequence[str]) -> list[bool]:
    """Which of the `found` words are right, as the word error rate counts them."""
    if len(said) < 2 and len(found) < 2:
        return [word in said for word in found]
    (chunks,) = jiwer.process_words(" ".join(said), " ".join(found)).alignments
    return [chunk.type == "equal" for chunk in chunks for _ in range(chunk.hyp_start_idx, chunk.hyp_end_idx)]


def _scores_of_fold(model: Recognizer, batch: Batch, trial: _Trial, streams: Sequence[str]) -> Scores:
    """The other emission models have learned from these clips, so their streams count as missing."""
    assert trial.name is not None
    assert trial.emissions is not None
    features, valid = model.scorer.inputs(batch.observations, trial.name)
    own = trial.emissions(features)
    scores = {name: own if name == trial.name else torch.zeros_like(own) for name in streams}
    masks, sound = {name: valid & (name == trial.name) for name in streams}, features_name(trial.name)
    return Scores(scores | {sound: features}, masks | {sound: valid}, batch.observations.lengths)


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
