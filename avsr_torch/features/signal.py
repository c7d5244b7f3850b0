"""Timed features, and the operations in time that bring them to the common clock.

Each operation reads only valid frames, and looks a bounded time ahead.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

FRAME_RATE = 100
"""Frames a second of the common clock. Frame `t` covers `t / FRAME_RATE` to `(t + 1) / FRAME_RATE` seconds."""

_REACH = 0.15  # seconds; a frame further than this from all of a signal's frames is invalid
_SLOWEST = 10  # frames a second; interpolation takes a wider gap between two frames for missing data


class Signal(NamedTuple):
    """One clip's features at their own frame rate. A stream that the clip lacks has no frames."""

    values: Tensor  # [T, D]
    times: Tensor  # [T] float64, seconds, rising
    valid: Tensor  # [T] bool

    @classmethod
    def empty(cls, dim: int) -> "Signal":
        return cls(torch.zeros(0, dim), torch.zeros(0, dtype=torch.float64), torch.zeros(0, dtype=torch.bool))

    @classmethod
    def at_rate(cls, values: Tensor, rate: float, valid: Tensor | None = None, start: float = 0.0) -> "Signal":
        """Evenly spaced frames: frame `t` covers `start + t / rate` to `start + (t + 1) / rate` seconds.

        Frames that are faster than the common clock are averaged over each of its frames, and very slow ones repeated.

        >>> Signal.at_rate(torch.zeros(3, 1), 50).times
        tensor([0.0100, 0.0300, 0.0500], dtype=torch.float64)
        """
        valid = values.new_ones(len(values), dtype=torch.bool) if valid is None else valid
        if rate < _SLOWEST:
            repeats = math.ceil(_SLOWEST / rate)
            values, valid, rate = values.repeat_interleave(repeats, 0), valid.repeat_interleave(repeats), rate * repeats
        times = (torch.arange(len(values), dtype=torch.float64, device=values.device) + 0.5) / rate + start
        signal = cls(torch.where(valid.view(-1, *[1] * (values.ndim - 1)), values, 0.0), times, valid)
        return _averaged(*signal) if rate > FRAME_RATE and len(values) and values.ndim == 2 else signal

    @classmethod
    def cat(cls, pieces: Sequence["Signal"], dim: int) -> "Signal":
        """Join consecutive pieces, of which there may be none."""
        return cls(*(torch.cat(field) for field in zip(*pieces, strict=True))) if pieces else cls.empty(dim)

    def to(self, device: torch.device | str) -> "Signal":
        return Signal(*(tensor.to(device) for tensor in self))

    @property
    def clock_frames(self) -> int:
        """The number of frames that the common clock needs to cover it."""
        if len(self.times) == 0:
            return 0
        half_step = float(self.times[-2:].diff().sum().clamp(max=_REACH)) / 2
        return max(1, round((float(self.times[-1]) + half_step) * FRAME_RATE))


def clock(frames: int, device: torch.device) -> Tensor:
    """The middle of each frame of the common clock, in seconds."""
    return (torch.arange(frames, dtype=torch.float64, device=device) + 0.5) / FRAME_RATE


def remove_sliding_mean(signal: Signal, past: float, ahead: float) -> Signal:
    """Subtracts from each frame the mean of the valid frames from `past` seconds before it to `ahead` after."""
    values, times, valid = signal
    # The margin keeps rounding of timestamps from deciding about a frame that lies exactly on the edge.
    first = torch.searchsorted(times, times - past - 1e-4)
    last = torch.searchsorted(times, times + ahead + 1e-4)
    masked = torch.where(valid[:, None], values, 0.0)
    sums = torch.nn.functional.pad(masked.cumsum(0, dtype=torch.float64), (0, 0, 1, 0))
    counts = torch.nn.functional.pad(valid.cumsum(0), (1, 0))
    mean = (sums[last] - sums[first]) / (counts[last] - counts[first]).clamp(min=1)[:, None]
    return Signal(masked - mean.to(values.dtype), times, valid)


def interpolate(signal: Signal, at: Tensor, hold: bool = False) -> Signal:
    """Cubic Hermite interpolation through the four nearest frames, whose times need not be evenly spaced.

    A new frame is valid where the nearest old one is, and near. The ends of a run of valid frames are held.
    With `hold`, every new frame is a copy of the nearest old one.
    """
    values, times, valid = signal
    end = len(times) - 1
    after = torch.searchsorted(times, at, right=True)
    left, right = (after - 1).clamp(0, end), after.clamp(0, end)
    nearest = torch.where(at - times[left] <= times[right] - at, left, right)
    if hold:
        left = right = nearest
    left, right, before, beyond = _within_run(valid, nearest, [left, right, left - 1, right + 1])

    def slope(first: Tensor, last: Tensor) -> Tensor:
        """The change over the interval from `left` to `right`, at the mean rate from `first` to `last`."""
        share = (times[right] - times[left]) / (times[last] - times[first]).clamp(min=1e-9)
        return (values[last] - values[first]) * share.to(values.dtype)[:, None]

    u = ((at - times[left]) / (times[right] - times[left]).clamp(min=1e-9)).clamp(0, 1).to(values.dtype)[:, None]
    rise = values[right] - values[left]
    bend = (1 - u) * (slope(before, right) - rise) + u * (rise - slope(left, beyond))
    new_valid = valid[nearest] & ((times[nearest] - at).abs() <= _REACH)
    return Signal(torch.where(new_valid[:, None], values[left] + u * (rise + (1 - u) * bend), 0.0), at, new_valid)


def neighbours(signal: Signal, width: int, step: int) -> Tensor:
    """`[T, width, D]`: frames `step` apart, centred on each frame. The ends of a run of valid frames are held."""
    frames = torch.arange(len(signal.valid), device=signal.valid.device)
    wanted = [frames + (index - width // 2) * step for index in range(width)]
    return signal.values[torch.stack(_within_run(signal.valid, frames, wanted), 1)]


def with_deltas(window: Tensor) -> Tensor:
    """`[T, width, D]` to `[T, 2 * D]`: the middle frame, then the slope of the least-squares line through all."""
    middle = window.shape[1] // 2
    offsets = torch.arange(-middle, middle + 1, dtype=window.dtype, device=window.device)
    return torch.cat([window[:, middle], (window * (offsets / offsets.square().sum())[:, None]).sum(1)], 1)


def _averaged(values: Tensor, times: Tensor, valid: Tensor) -> Signal:
    """The mean of the valid frames within each frame of the common clock. Interpolation would skip most of them."""
    frame = (times * FRAME_RATE).long().clamp(min=0)
    counts = torch.bincount(frame, valid.double()).to(values.dtype)
    sums = values.new_zeros(len(counts), values.shape[1]).index_add_(0, frame, values)
    return Signal(sums / counts.clamp(min=1)[:, None], clock(len(counts), values.device), counts > 0)


def _within_run(valid: Tensor, anchors: Tensor, wanted: Sequence[Tensor]) -> list[Tensor]:
    """Each of `wanted`, clamped to the unbroken run of valid (or of invalid) frames that its anchor lies in."""
    run = (valid != valid.roll(1)).cumsum(0)
    first = torch.searchsorted(run, run[anchors])
    last = torch.searchsorted(run, run[anchors], right=True) - 1
    return [index.clamp(first, last) for index in wanted]
