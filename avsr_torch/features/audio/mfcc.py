"""Mel-frequency cepstral coefficients that don't depend on the recording's gain."""

import torch
from torch import Tensor, nn
from torchaudio.functional import create_dct, melscale_fbanks

from avsr_torch.features.audio.spectra import BANDWIDTH, fft_size, log_levels, loudest_nearby, power_spectra
from avsr_torch.features.signal import FRAME_RATE

_WINDOW = 0.025  # seconds
_EMPHASIS = 0.97


class MFCC(nn.Module):
    """Sound `[..., N]` at `rate` to coefficients `[..., T, coefficients]`, one row for each frame of the common clock.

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
        self.register_buffer("window", torch.hamming_window(width), persistent=False)
        bank = melscale_fbanks(fft_size(width) // 2 + 1, 0.0, BANDWIDTH * rate / 2, filters, rate)
        self.register_buffer("filterbank", bank, persistent=False)
        self.register_buffer("dct", create_dct(coefficients, filters, "ortho"), persistent=False)

    def forward(self, sound: Tensor) -> Tensor:
        return log_levels(*self.bands(sound), self.depth) @ self.dct

    def bands(self, sound: Tensor) -> tuple[Tensor, Tensor]:
        """The band powers `[..., T, filters]`, and the level `[..., T, 1]` of the loudest frame nearby."""
        bands = power_spectra(sound, self.rate, self.window, _EMPHASIS) @ self.filterbank
        return bands, loudest_nearby(bands)
