"""Corruptions of sound other than noise: a room's echo, clipping and padding."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from avsr_torch.augment.features import OnFeatures, uniform
from avsr_torch.augment.power import DECIBEL, at_snr, power_of
from avsr_torch.augment.settings import MAX_DECIBELS, checked
from avsr_torch.features.network_stream import NetworkStream
from avsr_torch.features.signal import FRAME_RATE, Signal

_EVEN_RT60 = 0.5  # seconds, at which a room's echo has as much energy as the direct sound


class Echo(nn.Module, OnFeatures):
    """A random room whose echo takes `rt60` seconds to fall by 60 dB. The sound keeps its timing, length and power."""

    stream = "audio"

    def __init__(self, rt60: float = 0.5) -> None:
        super().__init__()
        self.rt60 = checked("rt60", rt60, 0, 30)

    def forward(self, sound: Tensor, rate: int, generator: torch.Generator) -> Tensor:
        response = room_response(self.rt60, rate, generator).to(sound)
        if len(response) == 1 or not sound.any():
            return sound
        size = 1 << (len(sound) + len(response)).bit_length()
        reverberant = torch.fft.irfft(torch.fft.rfft(sound, size) * torch.fft.rfft(response, size), size)
        return at_snr(reverberant[: len(sound)], sound, 0)

    @staticmethod
    def augment_features(
        values: Tensor, others: Sequence[Signal], stream: NetworkStream, seconds: Sequence[float]
    ) -> Tensor:
        """A room's tail, which takes a time in the range `seconds` to fall by 60 dB."""
        taps = max(round(uniform(*seconds) * FRAME_RATE), 2)
        tail = (torch.linspace(-60, 0, taps) * DECIBEL).exp()
        tail *= math.exp(uniform(-15, 3) * DECIBEL) / tail.sum()
        peak = values.max()
        power = power_of(values - peak)
        past = nn.functional.pad(power, (0, 0, taps, 0))[:-1].unfold(0, taps, 1)
        return (power + (past @ tail) * (0.4 * torch.randn_like(power)).exp()).log() + peak


class Clipping(nn.Module):
    """An overdriven input: the sound is amplified by `gain` dB, and cut off at its former peak."""

    stream = "audio"

    def __init__(self, gain: float = 30.0) -> None:
        super().__init__()
        self.gain = checked("gain", gain, 0, MAX_DECIBELS)

    def forward(self, sound: Tensor, rate: int, generator: torch.Generator) -> Tensor:
        if not len(sound):
            return sound
        peak = sound.abs().max()
        return (sound * 10 ** (self.gain / 20)).clamp(-peak, peak)


class PadSilence(nn.Module):
    """Silence of `before` and `after` frames around the sound, for noise and echo to fill. The video is not moved."""

    stream = "audio"

    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        self.before, self.after = before, after

    def forward(self, sound: Tensor, rate: int, generator: torch.Generator) -> Tensor:
        return nn.functional.pad(sound, (self.before * rate // FRAME_RATE, self.after * rate // FRAME_RATE))


def room_response(rt60: float, rate: int, generator: torch.Generator) -> Tensor:
    """An impulse response of unit energy: the direct sound, then Gaussian noise that falls by 60 dB in `rt60` seconds.

    The echo's energy grows in proportion to `rt60`, as it does at a fixed place in a room of a fixed size.
    """
    length = round(rt60 * rate)
    echo = torch.randn(length, generator=generator) * torch.logspace(0, -3, length)
    response = torch.cat([torch.ones(1), echo / echo.norm() * (rt60 / _EVEN_RT60) ** 0.5])
    return response / response.norm()
