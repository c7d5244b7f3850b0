"""Trains one stream's network: on aligned frames first, then on whole sentences as well."""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from avsr_torch.augment.features import uniform
from avsr_torch.emissions import Ensemble, NeuralEmissions
from avsr_torch.emissions.tied import own_states, ties_of, untied
from avsr_torch.errors import InputError
from avsr_torch.features.network_stream import NetworkStream
from avsr_torch.features.signal import FRAME_RATE, Signal
from avsr_torch.language.subwords.models import AnyWordModels
from avsr_torch.recognition import Recognizer
from avsr_torch.recognition.components import describe
from avsr_torch.recognition.scoring import Scores
from avsr_torch.training.data.batches import BatchSize, Shuffled, batch_size_on
from avsr_torch.training.data.examples import Batch, Example
from avsr_torch.training.data.selection import allowed
from avsr_torch.training.gradient import Schedule, descend, seeded
from avsr_torch.training.stages.context import Context
from avsr_torch.training.stages.sequence import fixed_sentence_loss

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
    batch_size: BatchSize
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
        batch_size_on("cpu", self.batch_size)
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


class _Target(NamedTuple):
    example: Example
    speech: range  # from its first frame that is not silence to its last


@dataclass
class _Batch:
    steps: Tensor  # [B, N, D]
    states: Tensor  # [B, N, stride]
    lengths: Tensor  # [B], in steps
    transcripts: list[tuple[str, ...]]

    def to(self, device: torch.device, non_blocking: bool = False) -> "_Batch":
        return _Batch(self.steps.to(device), self.states.to(device), self.lengths.to(device), self.transcripts)


def fit_network(context: Context, name: str, settings: NetworkSettings) -> None:
    """Train the network of the stream `name` on the aligned training clips, and leave it in evaluation mode."""
    model, corpus, runner, scoring = context.model, context.corpus, context.runner, context.model.scorer.emissions[name]
    emissions, ties = untied(scoring), ties_of(scoring)
    whole = emissions.network
    targets = [
        _Target(replace(each, alignment=own_states(scoring, each.alignment)), _speech(each.alignment, model.words))
        for each in allowed(context.train, model.constraint)
        if each.is_aligned and name in each.usable
    ]
    if not targets:
        raise InputError(f"no training clip has both an alignment and the stream {name!r}")
    emissions.log_prior.copy_(_prior(targets, emissions.num_states).log())

    def load(chosen: Sequence[_Target]) -> _Batch:
        return _augmented(
            chosen, corpus.load([each.example for each in chosen], signals=[name]).signals[name], settings
        )

    size = batch_size_on(runner.accelerator, settings.batch_size)
    batches = Shuffled(targets, [len(each.speech) for each in targets], size, load)
    for index, network in enumerate(whole.members if isinstance(whole, Ensemble) else [whole]):
        member = NeuralEmissions(network, emissions.num_states, emissions.shape, emissions.stride, _TRAINING_DOUBT)
        member.log_prior.copy_(emissions.log_prior)
        loss = _Loss(context, member, ties, settings, batches)
        title, seed = f"{name}: network {index + 1} of {settings.members}", context.seed * settings.members + index
        descend(
            runner,
            title,
            member.train(),
            member.parameters(),
            batches,
            loss,
            settings.schedule,
            seed,
            runner.precision,
            corpus.batches(context.dev, [name]),
            partial(_recognise, model, name, member, ties),
        )
    emissions.eval()


def _recognise(model: Recognizer, name: str, member: NeuralEmissions, ties: Tensor | None, batch: Batch) -> list[str]:
    """By one member of an ensemble. Only that is on the accelerator."""
    _, valid, lengths = batch.observations.to(model.device)
    own = member(batch.observations.features[name]).to(model.device)
    scores = Scores({name: own if ties is None else own[..., ties]}, valid, lengths)
    return [each.text for each in model.pipeline(name).read(scores)]


def _speech(alignment: Tensor, words: AnyWordModels) -> range:
    spoken = (alignment < words.num_columns - words.silence_states).nonzero()
    return range(int(spoken[0]), int(spoken[-1]) + 1)


def _prior(targets: Sequence[_Target], num_states: int) -> Tensor:
    """How often each state is a target, given how much silence the batches keep."""
    counts = torch.ones(num_states)
    for example, speech in targets:
        states = example.alignment
        kept = states[max(speech.start - _MARGIN // 2, 0) : speech.stop + _MARGIN // 2]
        counts += _WHOLE * states.bincount(minlength=num_states) + (1 - _WHOLE) * kept.bincount(minlength=num_states)
    return counts / counts.sum()


def _augmented(targets: Sequence[_Target], clips: Sequence[Signal], settings: NetworkSettings) -> _Batch:
    stream, steps, states = settings.features, [], []
    for augment in filter(None, settings.augmentations.values()):
        clips = augment(clips, stream)
    # Silence is easy, and often half of a clip. Leaving most of it out saves that much time.
    margin = math.inf if uniform(0, 1) < _WHOLE else _MARGIN
    for target, clip in zip(targets, clips, strict=True):
        # The delay moves the speech against the steps' boundaries.
        slowness, delay = 1 + uniform(-1, 1) * settings.tempo, uniform(-0.5, 0.5) * stream.stride / FRAME_RATE
        values = stream.steps(clip._replace(times=clip.times * slowness + delay)).values
        frames = ((torch.arange(len(values) * stream.stride) + 0.5 - delay * FRAME_RATE) / slowness).view(
            len(values), -1
        )
        first, last = target.speech.start - margin * uniform(0.1, 1), target.speech.stop + margin * uniform(0.1, 1)
        kept = (frames[:, -1] >= first) & (frames[:, 0] <= last)
        steps.append(values[kept])
        alignment = target.example.alignment
        states.append(alignment[frames[kept].long().clamp(0, len(alignment) - 1)].long())
    lengths = torch.tensor([len(each) for each in steps])
    transcripts = [target.example.words for target in targets]
    # Few distinct shapes, since the CPU's convolutions prepare anew for each.
    more = (0, 0, 0, _STEPS_MULTIPLE - int(lengths.max()) % _STEPS_MULTIPLE)
    inputs, labels = (nn.functional.pad(pad_sequence(each, batch_first=True), more) for each in (steps, states))
    return _Batch(inputs, labels, lengths, transcripts)


class _Loss:
    """Cross-entropy per frame, to which the last part of the schedule adds the sequence loss."""

    def __init__(
        self,
        context: Context,
        emissions: NeuralEmissions,
        ties: Tensor | None,
        settings: NetworkSettings,
        batches: Shuffled,
    ) -> None:
        self.emissions, self.settings, self.batches = emissions, settings, batches
        self.sentences = fixed_sentence_loss(context, context.train, settings.sequence_scale)
        self.columns = slice(None) if ties is None else ties.to(context.runner.accelerator)
        self.frames_only = round(settings.schedule.epochs * len(batches) * (1 - settings.sequence_share))

    def __call__(self, batch: _Batch) -> dict[str, Tensor]:
        emissions, device = self.emissions, batch.steps.device
        log_posteriors = emissions.log_posteriors(batch.steps)
        inside = torch.arange(batch.steps.shape[1], device=device) < batch.lengths[:, None]
        cross_entropy = -(log_posteriors.gather(2, batch.states).mean(2) * inside).sum() / inside.sum().clamp(min=1)
        if self.batches.step < self.frames_only:
            return {"loss": cross_entropy, "cross_entropy": cross_entropy}
        with torch.autocast(device.type, enabled=False):
            scores = emissions.scores(log_posteriors)[..., self.columns].repeat_interleave(emissions.stride, 1)
            sequence = self.sentences(scores, batch.transcripts, batch.lengths * emissions.stride).mean()
        total = cross_entropy + self.settings.sequence_weight * sequence
        return {"loss": total, "cross_entropy": cross_entropy, "sequence": sequence}
