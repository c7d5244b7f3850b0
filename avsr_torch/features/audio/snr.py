"""A blind estimate of the signal-to-noise ratio."""

import torch
from torch import Tensor, nn

from avsr_torch.features.signal import FRAME_RATE

_PAST, _AHEAD = 3 * FRAME_RATE, FRAME_RATE
_PAUSE = 11  # frames: the shortest stretch that the noise is measured on
_LOWEST, _HIGHEST = -20.0, 80.0  # dB


class BlindSnr(nn.Module):
    """Sound `[N]` at `rate` to its SNR in dB, `[T, 1]`, from 3 s before each frame of the common clock to 1 s after.

    The noise is the power of the quietest 110 ms in that window, and the speech is what the mean power adds to it.
    So it follows steady noise, whatever the gain, and misses noise that comes in bursts. Digital silence is ignored.
    """

    dim = 1

    def __init__(self, rate: int = 8000) -> None:
        super().__init__()
        if rate <= FRAME_RATE or rate % FRAME_RATE:
            raise ValueError(f"expected a rate that is a multiple of {FRAME_RATE} and above it, got {rate}")
        self.rate = rate

    def forward(self, sound: Tensor) -> Tensor:
        hop = self.rate // FRAME_RATE
        frames = nn.functional.pad(sound[None], (0, -len(sound) % hop), "replicate").view(-1, hop)
        power = frames.double().var(1)
        power = power.masked_fill(power == 0, torch.nan)
        pauses = _windows(power, _PAUSE - 1, 0).mean(1).nan_to_num(torch.inf, torch.inf)
        noise = _windows(pauses, _PAST, _AHEAD, torch.inf).amin(1)
        total = _window_sums(power.nan_to_num(0.0)) / _window_sums(power.isfinite().double())
        snr = 10 * (total / noise - 1).log10()
        return snr.nan_to_num(_LOWEST).clamp(_LOWEST, _HIGHEST).to(sound.dtype)[:, None]


def _windows(values: Tensor, past: int, ahead: int, padding: float = torch.nan) -> Tensor:
    return nn.functional.pad(values, (past, ahead), value=padding).unfold(0, past + ahead + 1, 1)


def _window_sums(values: Tensor) -> Tensor:
    return _windows(values, _PAST, _AHEAD, 0.0).sum(1)
