"""The source of features that were computed elsewhere."""

from typing import Any

import numpy as np
import torch
from torch import nn

from avsr_torch.data.media.arrays import read_array
from avsr_torch.errors import InputError
from avsr_torch.features.signal import Signal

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
        values, times, valid = Signal.at_rate(values, rate, ~values.isnan().any(1))
        return Signal(values.float(), times, valid)
