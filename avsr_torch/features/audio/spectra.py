"""What audio features share: power spectra on the common clock, and levels that don't depend on the gain."""

import torch
from torch import Tensor, nn
from torchaudio.functional import preemphasis, spectrogram

from avsr_torch.features.signal import FRAME_RATE

BANDWIDTH = 0.95  # of the Nyquist frequency; above it, resamplers and codecs differ

_LEVEL_PAST, _LEVEL_AHEAD = 3 * FRAME_RATE, FRAME_RATE


def fft_size(width: int) -> int:
    """The smallest power of two that holds a window of `width` samples."""
    return 1 << (width - 1).bit_length()


def power_spectra(sound: Tensor, rate: int, window: Tensor, emphasis: float = 0.0) -> Tensor:
    """Sound `[..., N]` to `[..., T, bins]`, with a window centred on each frame of the clock. The ends are held."""
    hop, size, length = rate // FRAME_RATE, fft_size(len(window)), sound.shape[-1]
    frames = -(-length // hop)
    before = (size - hop) // 2
    after = (frames - 1) * hop + size - before - length
    padded = preemphasis(nn.functional.pad(sound.reshape(-1, length), (before + 1, after), "replicate"), emphasis)
    power = spectrogram(padded[:, 1:], 0, window, size, hop, len(window), 2.0, False, center=False)
    return power.mT.reshape(*sound.shape[:-1], frames, -1)


def loudest_nearby(bands: Tensor) -> Tensor:
    """Band powers `[..., T, bands]` to the level `[..., T, 1]` of the loudest frame from 3 s before to 1 s after."""
    loudness = nn.functional.pad(bands.mean(-1), (_LEVEL_PAST, _LEVEL_AHEAD))
    return loudness.unfold(-1, _LEVEL_PAST + _LEVEL_AHEAD + 1, 1).amax(-1, keepdim=True)


def log_levels(bands: Tensor, level: Tensor, depth: float) -> Tensor:
    """Log powers relative to `level`, floored `depth` decibels below it."""
    return (bands / level.clamp(min=torch.finfo(bands.dtype).tiny) + 10 ** (-depth / 10)).log()
