"""The stage that adds adaptive fusion, and trains every score rule that has parameters, on augmented dev clips."""

import logging
import math
import random
from collections.abc import Sequence, Set
from copy import deepcopy
from dataclasses import dataclass
from statistics import mean
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from avsr_torch.data.corpora import Utterance
from avsr_torch.errors import InputError
from avsr_torch.fusion import AdaptiveFusion, ProductHMM
from avsr_torch.recognition.fusion import Fusion
from avsr_torch.recognition.scoring import Scores
from avsr_torch.training.data.batches import BatchSize, Shuffled, batch_size_on
from avsr_torch.training.data.copies import augmented_copies
from avsr_torch.training.data.examples import Batch, Example
from avsr_torch.training.gradient import Schedule, descend, seeded
from avsr_torch.training.stages.context import Context
from avsr_torch.training.stages.sequence import fixed_sentence_loss

log = logging.getLogger(__name__)

_MOST_SCORES = 100_000_000  # of each stream, kept in memory whatever the size of the corpus
_LOWEST = torch.finfo(torch.float16).min  # in which they are kept: its error is far below what the loss can tell
_FEWEST_COPIES, _MOST_COPIES = 4, 80  # of one clip
_CALIBRATION_CLIPS = 32
_SCALE = 6.0  # offsets the penalty on stream weights, which makes them too small beside the transition scores
_OUTAGE = 0.25  # how often one stream is missing from a stretch of a clip, or from all of it
_TEMPER = 0.1  # of scores and transitions alike, so that wrong sentences keep some probability


class Scored(NamedTuple):
    """A padded batch of clips' scores, what is said in each, and whether it is augmented."""

    scores: Scores
    words: list[tuple[str, ...]]
    augmented: list[bool]


@dataclass
class Weighting:
    """See `conf/stages/weighting.yaml`."""

    copies: int
    mismatch: float
    cost: float
    epochs: int
    learning_rate: float
    batch_size: BatchSize = 8

    def __post_init__(self) -> None:
        self._schedule = Schedule(self.epochs, self.learning_rate, weight_decay=0.01)
        batch_size_on("cpu", self.batch_size)
        if type(self.copies) is not int or self.copies < 1:
            raise InputError(f"stages.weighting.copies must be a whole number from 1 up, got {self.copies!r}")

    def fusions(self, streams: Sequence[str]) -> Sequence[str]:
        return ["adaptive", "async_adaptive"] if len(streams) > 1 else []

    def __call__(self, context: Context) -> Context:
        model, streams = context.model, context.scored_streams
        fusions: Any = model.fusions
        if len(streams) < 2:
            return context
        examples = [example for example in context.dev if example.usable >= set(streams)]
        if not examples:
            log.warning("No held-out clip has all of the streams, so no fusion rule is trained")
            return context
        best = {name: context.best_emissions.get(name, name) for name in streams}
        untrained = {
            name: fusion
            for name, fusion in fusions.items()
            if not isinstance(fusion.rule, ProductHMM) and any(each.requires_grad for each in fusion.parameters())
        }
        with seeded(context.seed):
            untrained["adaptive"] = Fusion(AdaptiveFusion(list(best.values()), model.words.silence_states), _SCALE)
        names = list(dict.fromkeys(name for fusion in untrained.values() for name in fusion.streams))
        clean = _score(context, examples[:_CALIBRATION_CLIPS], names)
        augmented = _score(context, self._augmented(context, examples, streams), names)

        def fit(heard: Set[Utterance]) -> dict[str, Fusion]:
            learned = deepcopy(untrained)
            adaptive = learned["adaptive"].rule
            if own := [clip for utterance, clip in clean if utterance in heard]:
                adaptive.calibrate(*_padded(own).scores[:2])
            clips = [clip for utterance, clip in augmented if utterance in heard]
            for name, fusion in learned.items() if clips else ():
                title = f"{name}: sequence training{'' if len(clips) == len(augmented) else ' on a half'}"
                self._fit(context, title, fusion, clips, {*streams[1:], *adaptive.streams[1:]})
            if "async" in fusions and set(fusions["async"].streams) == set(streams):
                product = fusions["async"].rule.reweighted(None, adaptive.weighting, best)
                learned["async_adaptive"] = Fusion(product, _SCALE)
            return learned

        context.cross_fitting.add_fusions(model, fit)
        return context

    def _augmented(self, context: Context, examples: Sequence[Example], streams: Sequence[str]) -> list[Example]:
        model = context.model
        affordable = _MOST_SCORES / model.words.num_columns / mean(example.length for example in examples)
        count = max(min(self.copies, int(affordable), _MOST_COPIES * len(examples)), 1)
        spread = examples[:: math.ceil(len(examples) * _FEWEST_COPIES / count)]
        copies = augmented_copies(spread, count, {model.streams[name].source.medium for name in streams}, context.seed)
        copies = context.corpus.extract(copies, "augmenting the dev clips")
        return [copy for copy in copies if copy.usable and not copy.error]

    def _fit(self, context: Context, title: str, fusion: Fusion, clips: Sequence[Scored], others: set[str]) -> None:
        def vary(clip: Scored, draw: random.Random) -> Scored:
            scores, valid, frames = dict(clip.scores.scores), dict(clip.scores.valid), int(clip.scores.lengths)
            # Scores that look sound and yet belong to another moment stand for the damage that nobody foresaw. The
            # first stream is spared, so that it has the last word where two sound streams disagree.
            for stream in () if clip.augmented[0] else fusion.streams:
                if stream in others and draw.random() < self.mismatch:
                    lag = draw.randrange(frames)
                    scores[stream], valid[stream] = scores[stream].roll(lag, 1), valid[stream].roll(lag, 1)
            if draw.random() < _OUTAGE:
                start, end = sorted(max(int(frames * draw.uniform(-1, 2)), 0) for _ in range(2))
                lost = draw.choice(fusion.streams)
                valid[lost] = valid[lost].clone()
                valid[lost][:, start:end] = False
            return clip._replace(scores=Scores(scores, valid, clip.scores.lengths))

        words = context.model.words
        rule = fusion.rule
        temper = _TEMPER / fusion.scale if isinstance(rule, AdaptiveFusion) else _TEMPER
        sentences = fixed_sentence_loss(context, [*context.train, *context.dev], _TEMPER, temper)

        def loss(batch: Scored) -> Tensor:
            scores, valid, lengths = batch.scores
            if not isinstance(rule, AdaptiveFusion):
                return sentences(fusion(batch.scores, words), batch.words, lengths).mean()
            # Without a penalty, a ruined stream would keep any weight that did no harm on these few clips.
            weights = rule.weighting(scores, valid)
            penalty = self.cost * (weights / rule.weighting.unit).sum((1, 2)) / lengths
            return (sentences(rule.weighted(scores, valid, weights), batch.words, lengths) + penalty).mean()

        size = batch_size_on(context.runner.accelerator, self.batch_size)
        batches = Shuffled(clips, [int(clip.scores.lengths) for clip in clips], size, _padded, vary)
        descend(context.runner, title, fusion.train(), fusion.parameters(), batches, loss, self._schedule, context.seed)
        fusion.eval()


def _score(context: Context, examples: Sequence[Example], names: Sequence[str]) -> list[tuple[Utterance, Scored]]:
    """Each clip, with its scores as a batch of one, on the CPU."""
    model = context.model

    def compute(batch: Batch) -> list[Scored]:
        scores, valid, _ = model.scorer(batch.observations, names)
        clips = []
        for row, example in enumerate(batch.examples):
            frames = row, None, slice(example.length)
            own = {name: scores[name][frames].clamp(min=_LOWEST).to("cpu", torch.float16) for name in names}
            masks = {name: valid[name][frames].to("cpu", copy=True) for name in names}
            alone = Scores(own, masks, torch.tensor([example.length]))
            clips.append(Scored(alone, [example.words], [bool(example.corruptions)]))
        return clips

    batches = context.corpus.decoding_batches(examples, model.streams)
    found = context.runner.map("scoring the dev clips", model, batches, compute)
    return [(example.utterance, clip) for example, clip in zip(examples, found, strict=True)]


def _padded(clips: Sequence[Scored]) -> Scored:
    def joined(parts: Sequence[dict[str, Tensor]]) -> dict[str, Tensor]:
        return {name: pad_sequence([part[name][0] for part in parts], batch_first=True) for name in parts[0]}

    scores, valid, lengths = zip(*(clip.scores for clip in clips), strict=True)
    words, augmented = [clip.words[0] for clip in clips], [clip.augmented[0] for clip in clips]
    widened = {name: values.float() for name, values in joined(scores).items()}
    return Scored(Scores(widened, joined(valid), torch.cat(lengths)), words, augmented)
