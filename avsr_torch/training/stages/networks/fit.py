"""Trains one stream's network: on aligned frames first, then on whole sentences as well."""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from avsr_torch.augment.features import uniform
from avsr_torch.emissions import Ensemble, NeuralEmissions
from avsr_torch.errors import InputError
from avsr_torch.features.network_stream import NetworkStream
from avsr_torch.features.signal import FRAME_RATE, Signal
from avsr_torch.recognition.components import describe
from avsr_torch.training.data.corpus import Example
from avsr_torch.training.gradient import Schedule, Shuffled, descend, seeded
from avsr_torch.training.sequence import fixed_sentence_loss
from avsr_torch.training.stages.context import Context

Augment = Callable[[Sequence[Signal], NetworkStream], list[Signal]]

_STEPS_MULTIPLE = 4
_TRAINING_DOUBT = 1e-3  # a higher floor would hide the worst mistakes from the sequence loss
_MARGIN, _WHOLE = 30, 0.1  # frames of silence kept around the speech at most; share of batches that keep all


@dataclass
class NetworkSettings:
    """See `conf/stages/networks.yaml`."""

    features: NetworkStream
    network: Callable[[Sequence[int], int], nn.Module]
    members: int
    augmentations: Mapping[str, Augment | None]
    schedule: Schedule
    batch_size: int
    tempo: float
    sequence_share: float
    sequence_weight: float
    sequence_scale: float
    doubt: float

    def __post_init__(self) -> None:
        """Mistakes show now, and not after the Gaussian mixtures have been trained."""
        if not (0 <= self.tempo < 1 and 0 <= self.sequence_share <= 1):
            got = self.tempo, self.sequence_share
            raise InputError(f"tempo must be from 0 to below 1, and sequence_share from 0 to 1, got {got}")
        if type(self.members) is not int or self.members < 1:
            raise InputError(f"members must be a whole number from 1 up, got {self.members!r}")
        with seeded(0), torch.no_grad():
            trial = self.emissions(2).eval()
            trial(torch.ones(1, FRAME_RATE, self.features.dim))
        json.dumps(describe(trial))

    def emissions(self, num_states: int) -> NeuralEmissions:
        """An untrained emission model."""
        shape, stride = self.features.shape, self.features.stride
        networks = [self.network(shape, num_states) for _ in range(self.members)]
        network = Ensemble(networks) if self.members > 1 else networks[0]
        return NeuralEmissions(network, num_states, shape, stride, self.doubt)


class Lesson(NamedTuple):
    example: Example
    states: Tensor  # [T]: the score column of each frame of the common clock
    speech: range  # from its first frame that is not silence to its last


@dataclass
class _Batch:
    steps: Tensor  # [B, N, D]
    states: Tensor  # [B, N, stride]
    lengths: Tensor  # [B], in steps
    transcripts: list[tuple[str, ...]]

    def to(self, device: torch.device, non_blocking: bool = False) -> "_Batch":
        return _Batch(self.steps.to(device), self.states.to(device), self.lengths.to(device), self.transcripts)


def fit_network(
    context: Context, name: str, emissions: NeuralEmissions, settings: NetworkSettings, lessons: Sequence[Lesson]
) -> None:
    """Train `emissions` on the stream `name` of `context.corpus`, and leave it in evaluation mode."""
    if not lessons:
        raise InputError(f"no training clip has both an alignment and the stream {name!r}")
    emissions.log_prior.copy_(_prior(lessons, emissions.num_states).log())
    read = context.corpus.batches((), signals=[name]).load

    def load(chosen: Sequence[Lesson]) -> _Batch:
        return _augmented(chosen, read([lesson.example for lesson in chosen]).signals[name], settings)

    batches = Shuffled(lessons, [len(lesson.speech) for lesson in lessons], settings.batch_size, load)
    runner, schedule, whole = context.runner, settings.schedule, emissions.network
    for index, network in enumerate(whole.members if isinstance(whole, Ensemble) else [whole]):
        member = NeuralEmissions(network, emissions.num_states, emissions.shape, emissions.stride, _TRAINING_DOUBT)
        member.log_prior.copy_(emissions.log_prior)
        loss = _Loss(context, member, settings, batches)
        title, seed = f"{name}: network {index + 1} of {settings.members}", context.seed * settings.members + index
        descend(runner, title, member.train(), member.parameters(), batches, loss, schedule, seed, runner.precision)
    emissions.eval()


def _prior(lessons: Sequence[Lesson], num_states: int) -> Tensor:
    """How often each state is a target, given how much silence the batches keep."""
    counts = torch.ones(num_states)
    for _, states, speech in lessons:
        kept = states[max(speech.start - _MARGIN // 2, 0) : speech.stop + _MARGIN // 2]
        counts += _WHOLE * states.bincount(minlength=num_states) + (1 - _WHOLE) * kept.bincount(minlength=num_states)
    return counts / counts.sum()


def _augmented(lessons: Sequence[Lesson], clips: Sequence[Signal], settings: NetworkSettings) -> _Batch:
    stream, steps, states = settings.features, [], []
    for augment in filter(None, settings.augmentations.values()):
        clips = augment(clips, stream)
    # Silence is easy, and often half of a clip. Leaving most of it out saves that much time.
    margin = math.inf if uniform(0, 1) < _WHOLE else _MARGIN
    for lesson, clip in zip(lessons, clips, strict=True):
        # The delay moves the speech against the steps' boundaries.
        slowness, delay = 1 + uniform(-1, 1) * settings.tempo, uniform(-0.5, 0.5) * stream.stride / FRAME_RATE
        values = stream.steps(clip._replace(times=clip.times * slowness + delay)).values
        frames = ((torch.arange(len(values) * stream.stride) + 0.5 - delay * FRAME_RATE) / slowness).view(
            len(values), -1
        )
        first, last = lesson.speech.start - margin * uniform(0.1, 1), lesson.speech.stop + margin * uniform(0.1, 1)
        kept = (frames[:, -1] >= first) & (frames[:, 0] <= last)
        steps.append(values[kept])
        states.append(lesson.states[frames[kept].long().clamp(0, len(lesson.states) - 1)].long())
    lengths = torch.tensor([len(each) for each in steps])
    transcripts = [lesson.example.words for lesson in lessons]
    # Few distinct shapes, since the CPU's convolutions prepare anew for each.
    more = (0, 0, 0, _STEPS_MULTIPLE - int(lengths.max()) % _STEPS_MULTIPLE)
    inputs, targets = (nn.functional.pad(pad_sequence(each, batch_first=True), more) for each in (steps, states))
    return _Batch(inputs, targets, lengths, transcripts)


class _Loss:
    """Cross-entropy per frame, to which the last part of the schedule adds the sequence loss."""

    def __init__(
        self, context: Context, emissions: NeuralEmissions, settings: NetworkSettings, batches: Shuffled
    ) -> None:
        self.emissions, self.settings, self.batches = emissions, settings, batches
        self.sentences = fixed_sentence_loss(context, settings.sequence_scale)
        self.frames_only = round(settings.schedule.epochs * len(batches) * (1 - settings.sequence_share))

    def __call__(self, batch: _Batch) -> dict[str, Tensor]:
        emissions, device = self.emissions, batch.steps.device
        log_posteriors = emissions.log_posteriors(batch.steps)
        inside = torch.arange(batch.steps.shape[1], device=device) < batch.lengths[:, None]
        cross_entropy = -(log_posteriors.gather(2, batch.states).mean(2) * inside).sum() / inside.sum().clamp(min=1)
        if self.batches.step < self.frames_only:
            return {"loss": cross_entropy, "cross_entropy": cross_entropy}
        with torch.autocast(device.type, enabled=False):
            scores = emissions.scores(log_posteriors).repeat_interleave(emissions.stride, 1)
            sequence = self.sentences(scores, batch.transcripts, batch.lengths * emissions.stride).mean()
        total = cross_entropy + self.settings.sequence_weight * sequence
        return {"loss": total, "cross_entropy": cross_entropy, "sequence": sequence}
