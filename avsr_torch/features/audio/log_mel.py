"""Log mel band powers, for networks."""

import torch
from torch import Tensor, nn

from avsr_torch.features.audio.mfcc import MFCC


class LogMel(nn.Module):
    """Sound `[N]` at `rate` to the log powers `[T, filters]` of the bands that `MFCC` starts from, with its floor.

    They keep the recording's gain, so that noise can still be added to them. A gain adds one constant to all, which
    the stream's sliding mean takes away.

    >>> LogMel()(torch.randn(8000)).shape
    torch.Size([100, 40])
    """

    def __init__(self, rate: int = 8000, filters: int = 40, depth: float = 60.0) -> None:
        super().__init__()
        self.rate, self.filters, self.depth, self.dim = rate, filters, depth, filters
        self.analysis = MFCC(rate, filters, filters, depth)

    def forward(self, sound: Tensor) -> Tensor:
        bands, level = self.analysis.bands(sound)
        return (bands + level * 10 ** (-self.depth / 10)).clamp(min=torch.finfo(bands.dtype).tiny).log()
