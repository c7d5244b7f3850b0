"""From features that were computed elsewhere to timed measurements."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from avsr_torch.data.media.arrays import read_array
from avsr_torch.errors import InputError
from avsr_torch.features.signal import FRAME_RATE, Signal, clock

_SLOWEST = 10  # frames a second; interpolation takes a wider gap between two frames for missing data
_LARGEST = 1e18  # its square is still a float32


class ArraySource(nn.Module):
    """Reads a clip's array `stream`, of `dim` features. A frame that holds NaN is missing.

    Frame `t` covers `t / rate` to `(t + 1) / rate` seconds. `rate` holds where the manifest gives none.
    """

    medium = "array"

    def __init__(self, stream: str, dim: int, rate: float) -> None:
        super().__init__()
        self.stream, self.dim, self.rate = stream, dim, rate
        self.dims = {stream: dim}
        self.lack = f"no {stream} features"

    def prepare(self) -> None:
        """Nothing pretrained is needed."""

    def forward(self, recording: Any) -> Signal:
        clip = recording.clip
        array = next((each for each in clip.arrays if each.stream == self.stream), None)
        if array is None:
            return Signal.empty(self.dim)
        stored, rate = read_array(array), array.rate or self.rate
        if stored.shape[1] != self.dim:
            found = list(stored.shape)
            raise InputError(f"{array.path}: the stream {self.stream} has shape [frames, {self.dim}], got {found}")
        first = round((clip.start or 0) * rate)
        values = torch.from_numpy(np.array(stored[first : None if clip.end is None else round(clip.end * rate)], "f8"))
        if (values.abs() > _LARGEST).any():
            raise InputError(f"{array.path}: has values that are infinite or above {_LARGEST:g}; NaN marks a gap")
        if rate < _SLOWEST:
            repeats = math.ceil(_SLOWEST / rate)
            values, rate = values.repeat_interleave(repeats, 0), rate * repeats
        times = (torch.arange(len(values), dtype=torch.float64) + 0.5) / rate
        valid = ~values.isnan().any(1)
        signal = Signal(torch.where(valid[:, None], values, 0.0), times, valid)
        values, times, valid = _averaged(*signal) if rate > FRAME_RATE and len(values) else signal
        return Signal(values.float(), times, valid)


def _averaged(values: Tensor, times: Tensor, valid: Tensor) -> Signal:
    """The mean of the valid frames within each frame of the common clock. Interpolation would skip most of them."""
    frame = (times * FRAME_RATE).long()
    counts = torch.bincount(frame, valid.double())
    sums = values.new_zeros(len(counts), values.shape[1]).index_add_(0, frame, values)
    return Signal(sums / counts.clamp(min=1)[:, None], clock(len(counts), values.device), counts > 0)
