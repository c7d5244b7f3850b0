"""Augmentation of a batch's cached features, drawn anew for each batch from torch's global generator.

An augmentation maps `(clips, stream)` to clips with the same frames and times. Those for sound work on log band powers,
and those for pictures on grey levels.
"""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor

from avsr_torch.errors import InputError
from avsr_torch.features.network_stream import NetworkStream
from avsr_torch.features.signal import Signal


def uniform(low: float, high: float) -> float:
    return low + (high - low) * float(torch.rand(()))


class OnFeatures:
    """An effect that can be applied to cached features, which is much faster than extracting them again.

    `augment_features(values, others, stream, **settings)` returns one clip's new `[T, D]` values. `others` are the
    rest of its batch.
    """

    augment_features: ClassVar[Callable[..., Tensor]]

    @classmethod
    def on_features(cls, probability: float, **settings: Any) -> "RandomApply":
        """The augmentation that applies the effect to each clip with this `probability`."""
        if not 0 <= probability <= 1:
            raise InputError(f"{cls.__name__}: probability must be from 0 to 1, got {probability}")
        names = list(inspect.signature(cls.augment_features).parameters)[3:]
        if set(settings) != set(names):
            raise InputError(f"{cls.__name__}: on features it takes the settings {names}, got {list(settings)}")
        return RandomApply(cls.augment_features, probability, settings)


@dataclass
class RandomApply:
    effect: Callable[..., Tensor]
    probability: float
    settings: dict[str, Any]

    def __call__(self, clips: Sequence[Signal], stream: NetworkStream) -> list[Signal]:
        augmented = list(clips)
        for index, clip in enumerate(clips):
            if uniform(0, 1) < self.probability:
                others = [*clips[:index], *clips[index + 1 :]]
                augmented[index] = clip._replace(values=self.effect(clip.values, others, stream, **self.settings))
        return augmented


@dataclass
class FrequencyWarp:
    """Stretches the bands by up to `extent` either way, as a longer or shorter vocal tract does."""

    extent: float

    def __call__(self, clips: Sequence[Signal], stream: NetworkStream) -> list[Signal]:
        return [clip._replace(values=clip.values @ self._warp(clip.values.shape[1])) for clip in clips]

    def _warp(self, bands: int) -> Tensor:
        places = torch.arange(bands, dtype=torch.float32)
        read = (places * (1 + uniform(-self.extent, self.extent))).clamp(max=bands - 1)
        return (1 - (places[:, None] - read).abs()).clamp(min=0)


@dataclass
class FrequencyMask:
    """Holds `count` runs of neighbouring bands at their means, each up to a `share` of all (SpecAugment)."""

    count: int
    share: float

    def __call__(self, clips: Sequence[Signal], stream: NetworkStream) -> list[Signal]:
        return [clip._replace(values=self._masked(clip.values)) for clip in clips]

    def _masked(self, values: Tensor) -> Tensor:
        places, (starts, spans) = torch.linspace(0, 1, values.shape[1]), torch.rand(2, self.count, 1)
        return torch.where(((places >= starts) & (places < starts + spans * self.share)).any(0), values.mean(0), values)


@dataclass
class TimeMask:
    """Marks spans of up to `seconds` as invalid, about `rate` of them a second, as when a stream drops out."""

    rate: float
    seconds: float

    def __call__(self, clips: Sequence[Signal], stream: NetworkStream) -> list[Signal]:
        return [clip._replace(valid=clip.valid & ~self._masked(clip.times)) for clip in clips]

    def _masked(self, times: Tensor) -> Tensor:
        duration = float(times[-1])
        starts, spans = torch.rand(2, int(self.rate * duration + uniform(0, 1)), 1)
        return ((times >= starts * duration) & (times < starts * duration + spans * self.seconds)).any(0)
