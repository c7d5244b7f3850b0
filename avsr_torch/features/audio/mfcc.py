"""Mel-frequency cepstral coefficients that don't depend on the recording's gain."""

import torch
from torch import Tensor, nn
from torchaudio.functional import create_dct, melscale_fbanks, preemphasis, spectrogram

from avsr_torch.features.signal import FRAME_RATE

_WINDOW = 0.025  # seconds
_BANDWIDTH = 0.95  # of the Nyquist frequency; above it, resamplers and codecs differ
_LEVEL_PAST, _LEVEL_AHEAD = 3 * FRAME_RATE, FRAME_RATE


class MFCC(nn.Module):
    """Sound `[N]` at `rate` to coefficients `[T, coefficients]`, one row for each frame of the common clock.

    Band powers are measured against the loudest frame from 3 s before to 1 s after, and floored `depth` decibels
    below it, so that neither the gain nor a codec's noise floor moves them.

    >>> MFCC()(torch.randn(8000)).shape
    torch.Size([100, 15])
    """

    window: Tensor
    filterbank: Tensor
    dct: Tensor

    def __init__(self, rate: int = 8000, coefficients: int = 15, filters: int = 30, depth: float = 60.0) -> None:
        super().__init__()
        if rate % FRAME_RATE or not 0 < coefficients <= filters:
            raise ValueError(
                f"expected a rate that is a multiple of {FRAME_RATE} and 1 to {filters} coefficients, "
                f"got {rate} and {coefficients}"
            )
        self.rate, self.coefficients, self.filters, self.depth = rate, coefficients, filters, depth
        self.dim = coefficients
        width = round(_WINDOW * rate)
        self.fft_size = 1 << (width - 1).bit_length()
        self.register_buffer("window", torch.hamming_window(width), persistent=False)
        bank = melscale_fbanks(self.fft_size // 2 + 1, 0.0, _BANDWIDTH * rate / 2, filters, rate)
        self.register_buffer("filterbank", bank, persistent=False)
        self.register_buffer("dct", create_dct(coefficients, filters, "ortho"), persistent=False)

    def forward(self, sound: Tensor) -> Tensor:
        hop = self.rate // FRAME_RATE
        frames = -(-len(sound) // hop)
        before = (self.fft_size - hop) // 2
        after = (frames - 1) * hop + self.fft_size - before - len(sound)
        padded = preemphasis(nn.functional.pad(sound[None], (before + 1, after), "replicate")[0])[1:]
        power = spectrogram(padded, 0, self.window, self.fft_size, hop, len(self.window), 2.0, False, center=False)
        bands = power.T @ self.filterbank
        loudness = nn.functional.pad(bands.mean(1), (_LEVEL_PAST, _LEVEL_AHEAD))
        level = loudness.unfold(0, _LEVEL_PAST + _LEVEL_AHEAD + 1, 1).amax(1, keepdim=True)
        relative = bands / level.clamp(min=torch.finfo(bands.dtype).tiny)
        return (relative + 10 ** (-self.depth / 10)).log() @ self.dct
