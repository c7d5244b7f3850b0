"""Additive noise."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from avsr_torch.augment.features import OnFeatures, uniform
from avsr_torch.augment.power import DECIBEL, at_snr, mix_log_powers
from avsr_torch.augment.settings import MAX_DECIBELS, checked
from avsr_torch.data.cache import content_digest, file_digest
from avsr_torch.data.media import Clip, Recording
from avsr_torch.errors import InputError
from avsr_torch.features.network_stream import NetworkStream
from avsr_torch.features.signal import FRAME_RATE, Signal

_NOISE_SECONDS = 60


class WhiteNoise(nn.Module):
    """Gaussian noise. `snr` is the whole clip's power over the noise's, in dB."""

    stream = "audio"

    def __init__(self, snr: float) -> None:
        super().__init__()
        self.snr = checked("snr", snr, -MAX_DECIBELS, MAX_DECIBELS)

    def forward(self, sound: Tensor, rate: int, generator: torch.Generator) -> Tensor:
        return sound + at_snr(torch.randn(len(sound), generator=generator), sound, self.snr)


class FileNoise(nn.Module):
    """A random stretch of a recording, looped if it is too short, at `snr` dB. `digest` is the file's SHA-256."""

    stream = "audio"

    def __init__(self, path: str | Path, snr: float) -> None:
        super().__init__()
        self.path = str(path)
        self.snr = checked("snr", snr, -MAX_DECIBELS, MAX_DECIBELS)
        self.digest = file_digest(path)
        self._file = Path(path).absolute()

    def forward(self, sound: Tensor, rate: int, generator: torch.Generator) -> Tensor:
        noise = _noise_recording(self._file, self.digest, rate)
        choices = len(noise) - len(sound) + 1 if len(noise) >= len(sound) else len(noise)
        first = int(torch.randint(choices, (), generator=generator))
        positions = torch.arange(len(sound))
        stretch = noise[(first + positions) % len(noise)]
        if not stretch.any():  # no gain brings digital silence to the SNR: go on to where the noise resumes
            first += int(noise.roll(-first).nonzero()[0])
            stretch = noise[(first + positions) % len(noise)]
        return sound + at_snr(stretch, sound, self.snr)


class ColouredNoise(nn.Module, OnFeatures):
    """Gaussian noise at `snr` dB, with a random smooth spectrum and a level that wanders by about `wander` dB."""

    stream = "audio"

    def __init__(self, snr: float, wander: float) -> None:
        super().__init__()
        self.snr, self.wander = snr, wander

    def forward(self, sound: Tensor, rate: int, generator: torch.Generator) -> Tensor:
        def curve(knots: int, length: int) -> Tensor:
            points = torch.randn(1, 1, knots, generator=generator)
            return nn.functional.interpolate(points, length, mode="linear", align_corners=True)[0, 0]

        spectrum = torch.fft.rfft(torch.randn(len(sound), generator=generator))
        octaves = (1 + torch.fft.rfftfreq(len(sound), 1 / rate) / 200).log2()
        decibels = 5 * curve(12, len(spectrum)) - 12 * torch.rand((), generator=generator) * octaves
        noise = torch.fft.irfft(spectrum * 10 ** (decibels / 20), len(sound))
        noise = noise * 10 ** (self.wander * curve(2 + 6 * len(sound) // rate, len(sound)) / 20)
        return sound + at_snr(noise, sound, self.snr)

    @staticmethod
    def augment_features(
        values: Tensor, others: Sequence[Signal], stream: NetworkStream, snr: Sequence[float]
    ) -> Tensor:
        """`snr` is a range in dB, over the bands' summed powers."""
        return mix_log_powers(values, _coloured_log_powers(values, stream), uniform(*snr))


class Bursts(nn.Module, OnFeatures):
    """White noise that is on for half of every `period` seconds, from a random phase, and at `snr` dB while on."""

    stream = "audio"

    def __init__(self, snr: float, period: float = 1.0) -> None:
        super().__init__()
        self.snr = checked("snr", snr, -MAX_DECIBELS, MAX_DECIBELS)
        self.period = checked("period", period, 0.001, 3600)

    def forward(self, sound: Tensor, rate: int, generator: torch.Generator) -> Tensor:
        phase = torch.rand((), generator=generator)
        on = (torch.arange(len(sound), dtype=torch.float64) / (rate * self.period) + phase) % 1 < 0.5
        return sound + at_snr(torch.randn(len(sound), generator=generator), sound, self.snr) * on.to(sound.device)

    @staticmethod
    def augment_features(
        values: Tensor, others: Sequence[Signal], stream: NetworkStream, snr: Sequence[float]
    ) -> Tensor:
        """Coloured noise that is switched on or off every 0.1 to 1 s. `snr` is a range in dB."""
        noise, level = _coloured_log_powers(values, stream), uniform(*snr)
        switches = torch.empty(len(values) // 10 + 2).uniform_(0.1, 1.0).cumsum(0) - uniform(0, 2)
        on = torch.searchsorted(switches, torch.arange(len(values)) / FRAME_RATE) % 2
        return mix_log_powers(values, noise, level, on[:, None])


class Babble(nn.Module, OnFeatures):
    """The sound of the clips `voices` all at once, each looped from a random moment, at `snr` dB."""

    stream = "audio"

    def __init__(self, voices: Sequence[Clip], snr: float) -> None:
        super().__init__()
        self._clips, self.snr = voices, snr
        self.voices = [content_digest(clip) for clip in voices]  # for the cache's keys, which cover the arguments

    def forward(self, sound: Tensor, rate: int, generator: torch.Generator) -> Tensor:
        noise = torch.zeros_like(sound)
        for clip, digest in zip(self._clips, self.voices, strict=True):
            voice = _voice(clip, digest, rate)
            for first in torch.randint(len(voice), (2,), generator=generator):
                noise += voice[(first + torch.arange(len(sound))) % len(voice)]
        # The stretches that were drawn may all be digital silence, which no gain brings to an SNR.
        return sound + at_snr(noise, sound, self.snr) if noise.any() else sound

    @staticmethod
    def augment_features(
        values: Tensor, others: Sequence[Signal], stream: NetworkStream, snr: Sequence[float]
    ) -> Tensor:
        """Three to eight of the batch's other clips at once, each from a random moment. `snr` is a range in dB."""
        if not others:
            return values
        chosen = torch.randint(len(others), (int(uniform(3, 9)),)).tolist()
        voices = torch.stack([_looped(others[index].values, len(values)) for index in chosen]).flatten(1).softmax(1)
        babble = voices.sum(0).view_as(values).clamp(min=1e-30).log()
        return mix_log_powers(values, babble + _random_surface(1, values.shape[1], 1, 4) * 5 * DECIBEL, uniform(*snr))


def _coloured_log_powers(like: Tensor, stream: NetworkStream) -> Tensor:
    """Noise `[T, bands]` with a random tilt and ripple in its spectrum, and a level that wanders."""
    frames, bands = like.shape
    tilt = torch.linspace(0, uniform(-40, 10), bands)
    ripple = _random_surface(1, bands, 1, 6) * uniform(0, 6)
    wander = _random_surface(frames, bands, 2 + int(frames * uniform(0, 0.12)), 4) * max(uniform(-6, 6), 0)
    return _looped(_white_noise(stream), frames) + (tilt + ripple + wander) * DECIBEL


def _looped(frames: Tensor, count: int) -> Tensor:
    """`count` frames from a random place, looped."""
    return frames[(torch.arange(count) + torch.randint(len(frames), ())) % len(frames)]


def _random_surface(rows: int, columns: int, row_knots: int, column_knots: int) -> Tensor:
    """A random surface through standard normal knots."""
    knots = torch.randn(1, 1, row_knots, column_knots)
    return nn.functional.interpolate(knots, (rows, columns), mode="bilinear", align_corners=True)[0, 0]


@lru_cache(maxsize=1)
def _white_noise(stream: NetworkStream) -> Tensor:
    """The features of white noise, so that each band varies from frame to frame as much as it really does."""
    source: Any = stream.source  # a `SoundSource`
    sound = torch.randn(_NOISE_SECONDS * source.rate, generator=torch.Generator().manual_seed(0))
    return source.extract(sound)


@lru_cache(maxsize=4)
def _noise_recording(path: Path, digest: str, rate: int) -> Tensor:
    noise = Recording(Clip(path)).sound(rate)
    if not noise.any():
        raise InputError(f"{path}: the noise recording is silent")
    return noise


@lru_cache(maxsize=64)
def _voice(clip: Clip, digest: str, rate: int) -> Tensor:
    sound = Recording(clip).sound(rate)
    return sound / sound.square().mean().sqrt()
