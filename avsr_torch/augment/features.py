"""Damage to a batch's cached measurements, drawn anew each time from torch's generator.

An augmentation maps `(clips, stream)` to clips. It strikes each clip with its `probability`, and keeps its frames and
their times. Those for sound work on log band powers, and those for pictures on grey levels.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor, nn

from avsr_torch.errors import InputError
from avsr_torch.features.network_stream import NetworkStream
from avsr_torch.features.signal import FRAME_RATE, Signal

_NOISE_SECONDS = 60
_DECIBEL = math.log(10) / 10  # in nats of power


def uniform(low: float, high: float) -> float:
    return low + (high - low) * float(torch.rand(()))


@dataclass
class Augmentation:
    probability: float

    def __post_init__(self) -> None:
        if not 0 <= self.probability <= 1:
            raise InputError(f"{type(self).__name__}: probability must be from 0 to 1, got {self.probability}")

    def __call__(self, clips: Sequence[Signal], stream: NetworkStream) -> list[Signal]:
        return [
            clip._replace(values=self.damage(clip.values, [*clips[:index], *clips[index + 1 :]], stream))
            if uniform(0, 1) < self.probability
            else clip
            for index, clip in enumerate(clips)
        ]

    def damage(self, values: Tensor, others: Sequence[Signal], stream: NetworkStream) -> Tensor:
        """One clip's measurements `[T, D]`, damaged. `others` are the rest of its batch."""
        raise NotImplementedError


@dataclass
class Noise(Augmentation):
    """Noise of a random colour, whose level wanders. `snr` is a range in dB, over the bands' summed powers."""

    snr: Sequence[float]

    def damage(self, values: Tensor, others: Sequence[Signal], stream: NetworkStream) -> Tensor:
        frames, bands = values.shape
        tilt = torch.linspace(0, uniform(-40, 10), bands)
        ripple = _smooth(1, bands, 1, 6) * uniform(0, 6)
        wander = _smooth(frames, bands, 2 + int(frames * uniform(0, 0.12)), 4) * max(uniform(-6, 6), 0)
        noise = _stretch(_white_noise(stream.source), frames) + (tilt + ripple + wander) * _DECIBEL
        return _mixed(values, noise, uniform(*self.snr), self._gate(frames))

    def _gate(self, frames: int) -> Tensor | float:
        return 1.0


class Bursts(Noise):
    """`Noise` that comes and goes, every 0.1 to 1 s."""

    def _gate(self, frames: int) -> Tensor:
        switches = torch.empty(frames // 10 + 2).uniform_(0.1, 1.0).cumsum(0) - uniform(0, 2)
        return (torch.searchsorted(switches, torch.arange(frames) / FRAME_RATE) % 2)[:, None]


@dataclass
class Babble(Augmentation):
    """Three to eight of the batch's other clips at once, each from a random moment. `snr` is as in `Noise`."""

    snr: Sequence[float]

    def damage(self, values: Tensor, others: Sequence[Signal], stream: NetworkStream) -> Tensor:
        if not others:
            return values
        chosen = torch.randint(len(others), (int(uniform(3, 9)),)).tolist()
        voices = torch.stack([_stretch(others[index].values, len(values)) for index in chosen]).flatten(1).softmax(1)
        babble = voices.sum(0).view_as(values).clamp(min=1e-30).log()
        return _mixed(values, babble + _smooth(1, values.shape[1], 1, 4) * 5 * _DECIBEL, uniform(*self.snr), 1.0)


@dataclass
class Echo(Augmentation):
    """A room's tail, which takes a time in the range `seconds` to fall by 60 dB."""

    seconds: Sequence[float]

    def damage(self, values: Tensor, others: Sequence[Signal], stream: NetworkStream) -> Tensor:
        taps = max(round(uniform(*self.seconds) * FRAME_RATE), 2)
        tail = (torch.linspace(-60, 0, taps) * _DECIBEL).exp()
        tail *= math.exp(uniform(-15, 3) * _DECIBEL) / tail.sum()
        peak = values.max()
        power = _power(values - peak)
        past = nn.functional.pad(power, (0, 0, taps, 0))[:-1].unfold(0, taps, 1)
        return (power + (past @ tail) * (0.4 * torch.randn_like(power)).exp()).log() + peak


@dataclass
class Blur(Augmentation):
    """Gaussian blur, with a sigma of up to `sigma` times the picture's height."""

    sigma: float

    def damage(self, values: Tensor, others: Sequence[Signal], stream: NetworkStream) -> Tensor:
        sigma = uniform(0.05, 1) * self.sigma * stream.shape[0]
        down, across = (
            (-0.5 * ((torch.arange(size)[:, None] - torch.arange(size)) / sigma) ** 2).clamp(min=-30).softmax(1)
            for size in stream.shape
        )
        return _relit(down @ values.unflatten(1, stream.shape) @ across.T)


@dataclass
class Shift(Augmentation):
    """Moves, scales and turns the picture by up to `extent` of its size."""

    extent: float

    def damage(self, values: Tensor, others: Sequence[Signal], stream: NetworkStream) -> Tensor:
        height, width = stream.shape
        zoom, turn, across, down = (uniform(-self.extent, self.extent) for _ in range(4))
        affine = [
            [1 + zoom, turn * height / width, 2 * across],
            [-turn * width / height, 1 + zoom, 2 * down],
        ]
        grid = nn.functional.affine_grid(torch.tensor([affine]), [1, 1, height, width], align_corners=False)
        pictures = values.view(1, -1, height, width)
        return _relit(nn.functional.grid_sample(pictures, grid, "bicubic", "border", align_corners=False)[0])


@dataclass
class Drop:
    """Marks stretches of up to `seconds` as invalid, about `rate` of them a second, as when a stream drops out."""

    rate: float
    seconds: float

    def __call__(self, clips: Sequence[Signal], stream: NetworkStream) -> list[Signal]:
        return [clip._replace(valid=clip.valid & ~self._dropped(clip.times)) for clip in clips]

    def _dropped(self, times: Tensor) -> Tensor:
        duration = float(times[-1])
        starts, spans = torch.rand(2, int(self.rate * duration + uniform(0, 1)), 1)
        return ((times >= starts * duration) & (times < starts * duration + spans * self.seconds)).any(0)


def _mixed(speech: Tensor, noise: Tensor, snr: float, gate: Tensor | float) -> Tensor:
    """The log powers of the sum of two sounds. Their phases are random, so a band's powers don't simply add."""
    peak = speech.max()
    power, added = _power(speech - peak), _power(noise - noise.max())
    added *= power.sum() / added.sum() * math.exp(-snr * _DECIBEL) * gate
    return (power + added + (power * added).sqrt() * torch.empty_like(power).uniform_(-1.5, 1.5)).log() + peak


def _power(log_power: Tensor) -> Tensor:
    """Digital silence is raised to where products of powers are still normal numbers."""
    return log_power.clamp(min=-35).exp()


def _stretch(frames: Tensor, count: int) -> Tensor:
    """`count` frames from a random place, looped."""
    return frames[(torch.arange(count) + torch.randint(len(frames), ())) % len(frames)]


def _smooth(rows: int, columns: int, row_knots: int, column_knots: int) -> Tensor:
    """A random surface through standard normal knots."""
    knots = torch.randn(1, 1, row_knots, column_knots)
    return nn.functional.interpolate(knots, (rows, columns), mode="bilinear", align_corners=True)[0, 0]


@lru_cache(maxsize=1)
def _white_noise(source: Any) -> Tensor:
    """White noise as `source` measures it, so that each band flickers as much as it really does."""
    sound = torch.randn(_NOISE_SECONDS * source.rate, generator=torch.Generator().manual_seed(0))
    return torch.cat([measure(sound) for measure in source.measures.values()], 1)


def _relit(pictures: Tensor) -> Tensor:
    """Flattened, with mean 0 and variance 1 again."""
    return nn.functional.layer_norm(pictures.flatten(1), (pictures[0].numel(),), eps=1e-3)
