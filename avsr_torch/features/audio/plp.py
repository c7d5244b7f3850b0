"""Perceptual linear prediction (Hermansky, 1990), and its RASTA form (Hermansky and Morgan, 1994)."""

import math

import torch
from torch import Tensor, nn
from torchaudio.functional import lfilter

from avsr_torch.features.audio.spectra import BANDWIDTH, fft_size, log_levels, loudest_nearby, power_spectra
from avsr_torch.features.signal import FRAME_RATE

_WINDOW = 0.03  # seconds
_POWER_LAW = 0.33  # from intensity to loudness
_RASTA_POLE = 0.94  # a memory of 160 ms, which settles within a word


class PLP(nn.Module):
    """Sound `[..., N]` at `rate` to `[..., T, 1 + coefficients]`, one row for each frame of the common clock.

    A row is the cepstrum of an all-pole model, of order `coefficients`, of the auditory spectrum. Its first value,
    the model's log gain, is the energy. As in `MFCC`, band powers are measured against the loudest frame nearby, and
    floored `depth` decibels below it. `rasta` filters each band's log power in time, which removes a fixed channel.

    >>> PLP()(torch.randn(8000)).shape
    torch.Size([100, 13])
    """

    window: Tensor
    filterbank: Tensor
    to_autocorrelation: Tensor

    def __init__(self, rate: int = 8000, coefficients: int = 12, depth: float = 60.0, rasta: bool = False) -> None:
        super().__init__()
        top = 6 * math.asinh(rate / 2 / 600)
        steps = math.ceil(top)
        if rate % FRAME_RATE or not 0 < coefficients <= steps:
            raise ValueError(
                f"expected a rate that is a multiple of {FRAME_RATE} and 1 to {steps} coefficients, "
                f"got {rate} and {coefficients}"
            )
        self.rate, self.coefficients, self.depth, self.rasta = rate, coefficients, depth, rasta
        self.dim = 1 + coefficients
        width = round(_WINDOW * rate)
        centres = torch.linspace(0, top, steps + 1, dtype=torch.float64)[1:-1]  # in Bark
        self.register_buffer("window", torch.hamming_window(width), persistent=False)
        self.register_buffer("filterbank", _critical_bands(centres, rate, fft_size(width)).float(), persistent=False)
        # The bands at 0 Hz and at the Nyquist frequency are cut in half, so they copy their neighbours.
        loudness = torch.diag(_equal_loudness(centres) ** _POWER_LAW)
        lags = torch.fft.irfft(torch.cat([loudness[:, :1], loudness, loudness[:, -1:]], 1))[:, : self.dim]
        self.register_buffer("to_autocorrelation", lags.float(), persistent=False)

    def forward(self, sound: Tensor) -> Tensor:
        bands = power_spectra(sound, self.rate, self.window) @ self.filterbank
        levels = log_levels(bands, loudest_nearby(bands), self.depth)
        if self.rasta:
            levels = _rasta(levels)
        return _all_pole_cepstrum((_POWER_LAW * levels).exp() @ self.to_autocorrelation)


def _critical_bands(centres: Tensor, rate: int, size: int) -> Tensor:
    """Weights `[bins, bands]`: flat for one Bark, then falling by 10 dB a Bark below and 25 dB a Bark above."""
    hertz = torch.fft.rfftfreq(size, 1 / rate, dtype=centres.dtype)[:, None]
    below = centres - 6 * torch.asinh(hertz / 600)
    weights = 10 ** torch.minimum(2.5 * (below + 0.5), 0.5 - below).clamp(max=0)
    return weights * ((below >= -1.3) & (below <= 2.5) & (hertz <= BANDWIDTH * rate / 2))


def _equal_loudness(barks: Tensor) -> Tensor:
    """The ear's sensitivity at about 40 dB."""
    squared = (2 * math.pi * 600 * torch.sinh(barks / 6)) ** 2
    return (squared + 56.8e6) * squared**2 / ((squared + 6.3e6) ** 2 * (squared + 0.38e9))


def _rasta(levels: Tensor) -> Tensor:
    """A leaky sum of the slope over five frames, `[..., T, bands]`. The slope is centred, so nothing is delayed."""
    frames = levels.shape[-2]
    held = levels[..., torch.arange(-2, frames + 2, device=levels.device).clamp(0, frames - 1), :].mT
    slope = 0.2 * (held[..., 4:] - held[..., :-4]) + 0.1 * (held[..., 3:-1] - held[..., 1:-3])
    return lfilter(slope, slope.new_tensor([1, -_RASTA_POLE]), slope.new_tensor([1, 0]), clamp=False).mT


def _all_pole_cepstrum(autocorrelation: Tensor) -> Tensor:
    """Lags 0 to p, `[..., 1 + p]`, to the log prediction error and the cepstrum c1 to cp of the model 1 / A(z)."""
    lags = autocorrelation.movedim(-1, 0).contiguous()  # each step then works on whole rows of frames
    predictor, error = lags[:0], lags[0]
    for order in range(1, len(lags)):  # Levinson and Durbin's recursion
        backwards = predictor.flip(0)
        reflection = (lags[order] - (backwards * lags[1:order]).sum(0)) / error
        predictor = torch.cat([predictor - reflection * backwards, reflection[None]])
        error = error * (1 - reflection**2)
    scaled = lags[:0]  # n c[n], the latest first: n c[n] = n a[n] + the sum over k < n of a[k] (n - k) c[n - k]
    for n in range(1, len(lags)):
        scaled = torch.cat([(n * predictor[n - 1] + (predictor[: n - 1] * scaled).sum(0))[None], scaled])
    cepstrum = scaled.flip(0).movedim(0, -1) / torch.arange(1, len(lags), device=lags.device)
    return torch.cat([error.log()[..., None], cepstrum], -1)
