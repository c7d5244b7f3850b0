"""Damage to sound: noise, a room's echo, and clipping."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import torch
from torch import Tensor, nn

from avsr_torch.augment.settings import checked
from avsr_torch.data.cache import content_digest, file_digest
from avsr_torch.data.media import Clip, Recording
from avsr_torch.errors import InputError
from avsr_torch.features.signal import FRAME_RATE

_MAX_SNR = 200  # dB, either way: far past what float32 resolves, and far from its overflow
_EVEN_RT60 = 0.5  # seconds, at which a room's echo has as much energy as the direct sound


class WhiteNoise(nn.Module):
    """Gaussian noise. `snr` is the whole clip's power over the noise's, in dB."""

    stream = "audio"

    def __init__(self, snr: float) -> None:
        super().__init__()
        self.snr = checked("snr", snr, -_MAX_SNR, _MAX_SNR)

    def forward(self, sound: Tensor, rate: int, generator: torch.Generator) -> Tensor:
        return sound + at_snr(torch.randn(len(sound), generator=generator), sound, self.snr)


class FileNoise(nn.Module):
    """A random stretch of a recording, looped if it is too short, at `snr` dB. `digest` is the file's SHA-256."""

    stream = "audio"

    def __init__(self, path: str | Path, snr: float) -> None:
        super().__init__()
        self.path = str(path)
        self.snr = checked("snr", snr, -_MAX_SNR, _MAX_SNR)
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


class Bursts(nn.Module):
    """White noise that is on for half of every `period` seconds, from a random phase, and at `snr` dB while on."""

    stream = "audio"

    def __init__(self, snr: float, period: float = 1.0) -> None:
        super().__init__()
        self.snr = checked("snr", snr, -_MAX_SNR, _MAX_SNR)
        self.period = checked("period", period, 0.001, 3600)

    def forward(self, sound: Tensor, rate: int, generator: torch.Generator) -> Tensor:
        phase = torch.rand((), generator=generator)
        on = (torch.arange(len(sound), dtype=torch.float64) / (rate * self.period) + phase) % 1 < 0.5
        return sound + at_snr(torch.randn(len(sound), generator=generator), sound, self.snr) * on.to(sound.device)


class Echo(nn.Module):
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
        heard = torch.fft.irfft(torch.fft.rfft(sound, size) * torch.fft.rfft(response, size), size)
        return at_snr(heard[: len(sound)], sound, 0)


class Clipping(nn.Module):
    """An overdriven input: the sound is amplified by `gain` dB, and cut off at its former peak."""

    stream = "audio"

    def __init__(self, gain: float = 30.0) -> None:
        super().__init__()
        self.gain = checked("gain", gain, 0, _MAX_SNR)

    def forward(self, sound: Tensor, rate: int, generator: torch.Generator) -> Tensor:
        if not len(sound):
            return sound
        peak = sound.abs().max()
        return (sound * 10 ** (self.gain / 20)).clamp(-peak, peak)


class ColouredNoise(nn.Module):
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


class Babble(nn.Module):
    """The sound of the clips `voices` all at once, each looped from a random moment, at `snr` dB."""

    stream = "audio"

    def __init__(self, voices: Sequence[Clip], snr: float) -> None:
        super().__init__()
        self._clips, self.snr = voices, snr
        self.voices = [content_digest(clip) for clip in voices]  # as the cache's keys describe them

    def forward(self, sound: Tensor, rate: int, generator: torch.Generator) -> Tensor:
        noise = torch.zeros_like(sound)
        for clip, digest in zip(self._clips, self.voices, strict=True):
            voice = _voice(clip, digest, rate)
            for first in torch.randint(len(voice), (2,), generator=generator):
                noise += voice[(first + torch.arange(len(sound))) % len(voice)]
        # The stretches that were drawn may all be digital silence, which no gain brings to an SNR.
        return sound + at_snr(noise, sound, self.snr) if noise.any() else sound


class Surround(nn.Module):
    """Silence of `before` and `after` frames around the sound, for noise and echo to fill. Any picture stays put."""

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


def at_snr(noise: Tensor, sound: Tensor, snr: float) -> Tensor:
    """The noise at a power of exactly `snr` dB below the sound's. Silence stays silent."""
    noise = noise.to(sound.device)
    gain = sound.double().norm() / noise.double().norm() * 10 ** (-snr / 20)
    return (noise * gain).to(sound.dtype)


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
