"""Seeded damage to sound and pictures.

Each corruption names its `stream`. An audio one maps `(sound [N], rate, generator)` to a sound of the same length.
A video one maps `(pieces, generator)` to pieces, lazily. All that is random comes from the CPU generator, so a seed
gives the same damage on every device.
"""

import math
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path

import torch
from torch import Tensor, nn

from avsr_torch.data.cache import file_digest
from avsr_torch.data.media import Clip, Frames, Recording
from avsr_torch.errors import InputError

_MAX_SNR = 200  # dB, either way: far past what float32 resolves, and far from its overflow
_MAX_SIGMA = 1000
_BLOCK = 64  # output pixels of one matrix product


class WhiteNoise(nn.Module):
    """Gaussian noise. `snr` is the whole clip's power over the noise's, in dB."""

    stream = "audio"

    def __init__(self, snr: float) -> None:
        super().__init__()
        self.snr = _checked("snr", snr, -_MAX_SNR, _MAX_SNR)

    def forward(self, sound: Tensor, rate: int, generator: torch.Generator) -> Tensor:
        return sound + _scaled(torch.randn(len(sound), generator=generator), sound, self.snr)


class FileNoise(nn.Module):
    """A random stretch of a recording, looped if it is too short, at `snr` dB. `digest` is the file's SHA-256."""

    stream = "audio"

    def __init__(self, path: str | Path, snr: float) -> None:
        super().__init__()
        self.path = str(path)
        self.snr = _checked("snr", snr, -_MAX_SNR, _MAX_SNR)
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
        return sound + _scaled(stretch, sound, self.snr)


class Bursts(nn.Module):
    """White noise that is on for half of every `period` seconds, from a random phase, and at `snr` dB while on."""

    stream = "audio"

    def __init__(self, snr: float, period: float = 1.0) -> None:
        super().__init__()
        self.snr = _checked("snr", snr, -_MAX_SNR, _MAX_SNR)
        self.period = _checked("period", period, 0.001, 3600)

    def forward(self, sound: Tensor, rate: int, generator: torch.Generator) -> Tensor:
        phase = torch.rand((), generator=generator)
        on = (torch.arange(len(sound), dtype=torch.float64) / (rate * self.period) + phase) % 1 < 0.5
        return sound + _scaled(torch.randn(len(sound), generator=generator), sound, self.snr) * on.to(sound.device)


class Blur(nn.Module):
    """Gaussian blur, with `sigma` in pixels of the full frame. The kernel ends at 3 sigma, and edges are repeated."""

    stream = "video"

    def __init__(self, sigma: float) -> None:
        super().__init__()
        self.sigma = _checked("sigma", sigma, 0, _MAX_SIGMA)

    def forward(self, pieces: Iterable[Frames], generator: torch.Generator) -> Iterator[Frames]:
        for piece in pieces:
            yield Frames(self._blur(piece.pixels), piece.times) if self.sigma else piece

    def _blur(self, pixels: Tensor) -> Tensor:
        # Products with blocks of a band matrix are many times faster than a convolution with a long kernel.
        down, across = (_band_blocks(size, self.sigma, pixels.device) for size in pixels.shape[2:])
        blurred = torch.empty(pixels.shape, dtype=pixels.dtype, device=pixels.device)
        for frame, result in zip(pixels, blurred, strict=True):  # a frame at a time stays in the processor's cache
            frame = frame.to(torch.float32, memory_format=torch.contiguous_format)
            frame = torch.cat([block @ frame[:, read] for read, block in down], 1)
            result.copy_(torch.cat([frame[:, :, read] @ block.T for read, block in across], 2).round_())
        return blurred


def _checked(name: str, value: float, low: float, high: float) -> float:
    if not isinstance(value, int | float) or not low <= value <= high:
        raise InputError(f"a corruption's {name} must be a number from {low} to {high}, got {value!r}")
    return float(value)  # so that 10 and 10.0 share their cache entries


def _scaled(noise: Tensor, sound: Tensor, snr: float) -> Tensor:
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


@lru_cache(maxsize=8)
def _band_blocks(size: int, sigma: float, device: torch.device) -> list[tuple[slice, Tensor]]:
    """The blur along one axis. For each block of output pixels: the pixels that it reads, and weights [out, read]."""
    radius = math.ceil(3 * sigma)
    offsets = torch.arange(-radius, radius + 1)
    kernel = torch.softmax(-0.5 * (offsets.double() / sigma) ** 2, 0).float()
    blocks = []
    for outputs in torch.arange(size).split(_BLOCK):
        read = (outputs[:, None] + offsets).clamp(0, size - 1)
        first, stop = int(read.min()), int(read.max()) + 1
        weights = torch.zeros(len(outputs), stop - first).scatter_add_(1, read - first, kernel.expand(read.shape))
        blocks.append((slice(first, stop), weights.to(device)))
    return blocks
