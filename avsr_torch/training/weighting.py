"""The stage that adds adaptive fusion, and trains every score rule that has parameters, on damaged held-out clips."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import mean
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from avsr_torch.errors import InputError
from avsr_torch.fusion import AdaptiveFusion, ProductHMM
from avsr_torch.recognition.decoding import Fusion
from avsr_torch.training.asynchrony import scored_streams
from avsr_torch.training.context import Context
from avsr_torch.training.corpus import Batch, Example
from avsr_torch.training.gradient import Schedule, Shuffled, descend, seeded
from avsr_torch.training.passes import Statistics
from avsr_torch.training.reestimation import Aligner
from avsr_torch.training.weighting_damage import damaged_copies

log = logging.getLogger(__name__)

_MOST_SCORES = 80_000_000  # of each stream, kept in memory whatever the size of the corpus
_MOST_COPIES_OF_A_CLIP = 20
_BATCH_CLIPS = 8
_SCALE = 4.0  # weights that make single frames' posteriors honest are too timid beside the transitions
_NO_STATE = -1


class Frames(NamedTuple):
    """The scores of one clip, or of a padded batch, and the column that each frame should pick."""

    scores: dict[str, Tensor]
    valid: dict[str, Tensor]
    targets: Tensor


@dataclass
class Weighting:
    """See `conf/stages/weighting.yaml`."""

    copies: int
    mismatch: float
    epochs: int
    learning_rate: float

    def __post_init__(self) -> None:
        self._schedule = Schedule(self.epochs, self.learning_rate, weight_decay=0.01)
        if type(self.copies) is not int or self.copies < 1:
            raise InputError(f"stages.weighting.copies must be a whole number from 1 up, got {self.copies!r}")

    def __call__(self, context: Context) -> None:
        model, streams = context.model, scored_streams(context.model)
        if len(streams) < 2:
            return
        examples = [example for example in context.dev if example.usable >= set(streams)]
        if not examples:
            log.warning("No held-out clip has all of the streams, so no fusion rule is trained")
            return
        learned = {
            name: fusion.rule
            for name, fusion in model.fusions.items()
            if not isinstance(fusion.rule, ProductHMM) and any(each.requires_grad for each in fusion.rule.parameters())
        }
        names = list(dict.fromkeys([*streams, *(name for rule in learned.values() for name in rule.streams)]))
        undamaged, clips = self._scored(context, examples, streams, names)
        with seeded(context.seed):
            adaptive = AdaptiveFusion(streams, model.words.silence_states)
        adaptive.calibrate(*_padded(undamaged)[:2])
        for name, rule in (learned | {"adaptive": adaptive}).items():
            self._fit(context, name, rule, clips, streams[1:])

        fusions: Any = model.fusions
        fusions["adaptive"] = Fusion(adaptive, _SCALE)
        if "async" in fusions and fusions["async"].streams == adaptive.streams:
            fusions["async_adaptive"] = Fusion(fusions["async"].rule.reweighted(weighting=adaptive.weighting), _SCALE)

    def _scored(
        self, context: Context, examples: Sequence[Example], streams: Sequence[str], names: Sequence[str]
    ) -> tuple[list[Frames], list[Frames]]:
        """The undamaged clips and their damaged copies, both with the undamaged clips' alignment."""
        model, corpus = context.model, context.corpus
        affordable = _MOST_SCORES / model.words.num_columns / mean(example.length for example in examples)
        count = max(min(self.copies, int(affordable), _MOST_COPIES_OF_A_CLIP * len(examples)), 1)
        examples = examples[:: -(-len(examples) * 4 // count)] if len(examples) * 4 > count else examples
        copies = damaged_copies(examples, count, {model.streams[name].source.medium for name in streams}, context.seed)
        copies = [copy for copy in corpus.measure(copies, context.runner, "damaging held-out clips") if copy.usable]
        aligner = Aligner(model, dict.fromkeys(streams, 1.0))

        def scored(batch: Batch, targets: Sequence[Tensor]) -> Statistics:
            scores, valid, _ = model.scorer(batch.observations, names)
            clips = []
            for row, (example, columns) in enumerate(zip(batch.examples, targets, strict=True)):
                end = min(example.length, len(columns))
                own = [{name: each[name][row, :end].cpu() for name in names} for each in (scores, valid)]
                clips.append((example.utterance, Frames(own[0], own[1], columns[:end].cpu())))
            return {"clips": clips}

        def aligned(batch: Batch) -> Statistics:
            occupancy, columns, _, _ = aligner(batch)
            share, state = occupancy.max(2)
            return scored(batch, list(columns.gather(1, state).masked_fill(share == 0, _NO_STATE)))

        def as_before(batch: Batch) -> Statistics:
            return scored(batch, [undamaged[example.utterance].targets for example in batch.examples])

        run = context.runner.total
        undamaged = dict(run("aligning them", model, corpus.batches(examples, model.streams), aligned)["clips"])
        damaged = run("scoring the copies", model, corpus.batches(copies, model.streams), as_before)["clips"]
        return list(undamaged.values()), [frames for _, frames in damaged]

    def _fit(
        self, context: Context, name: str, rule: nn.Module, clips: Sequence[Frames], others: Sequence[str]
    ) -> None:
        def load(chosen: Sequence[Frames]) -> Frames:
            batch = _padded(chosen)
            # Scores that look sound and yet belong to another moment stand for the damage that nobody foresaw. The
            # first stream is spared, so that it has the last word where two sound streams disagree.
            for row, clip in enumerate(chosen):
                for stream in others:
                    if torch.rand(()) < self.mismatch:
                        frames, lag = len(clip.targets), int(torch.randint(len(clip.targets), ()))
                        batch.scores[stream][row, :frames] = clip.scores[stream].roll(lag, 0)
                        batch.valid[stream][row, :frames] = clip.valid[stream].roll(lag, 0)
            return batch

        # A rule of the user's may give scores of any size: it is for the balancing to scale them.
        log_scale = nn.Parameter(torch.zeros(()))

        def loss(batch: Frames) -> Tensor:
            fused = rule(batch.scores, batch.valid).flatten(0, 1) * log_scale.exp()
            return nn.functional.cross_entropy(fused, batch.targets.flatten(), ignore_index=_NO_STATE)

        parameters = [each for each in rule.parameters() if each.requires_grad]
        parameters += [] if isinstance(rule, AdaptiveFusion) else [log_scale]
        module = nn.ModuleList([rule, nn.ParameterList([log_scale])]).train()
        batches = Shuffled(clips, [len(clip.targets) for clip in clips], _BATCH_CLIPS, load)
        descend(context.runner, f"{name}: fitting", module, parameters, batches, loss, self._schedule, context.seed)
        rule.eval()


def _padded(clips: Sequence[Frames]) -> Frames:
    return Frames(
        {name: pad_sequence([clip.scores[name] for clip in clips], batch_first=True) for name in clips[0].scores},
        {name: pad_sequence([clip.valid[name] for clip in clips], batch_first=True) for name in clips[0].valid},
        pad_sequence([clip.targets for clip in clips], batch_first=True, padding_value=_NO_STATE),
    )
