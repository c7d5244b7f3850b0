"""Appearance features: the mouth's grey levels."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from avsr_torch.features.lips.mouth import CROP, Mouth

_LUMA = (0.299, 0.587, 0.114)


class Pixels(nn.Module):
    """The grey mouth region at a low resolution, flattened. Each frame has mean 0 and variance 1, whatever the light.

    Args:
        height, width: the size that the crop is reduced to.
    """

    needs_colour = False

    def __init__(self, height: int = 16, width: int = 24) -> None:
        super().__init__()
        self.height, self.width = height, width
        self.dim = height * width
        # Averaging by two matrix products is three times as fast as pooling.
        self._down = F.adaptive_avg_pool1d(torch.eye(CROP.height), height)
        self._across = F.adaptive_avg_pool1d(torch.eye(CROP.width), width)

    def forward(self, mouth: Mouth) -> Tensor:
        """[T, dim]; zero on frames that are not valid."""
        grey = mouth.crops.float().flatten(2)
        if grey.shape[1] == 3:
            grey = grey.new_tensor([_LUMA]) @ grey
        small = self._down.T.to(grey) @ (grey.view(-1, CROP.height, CROP.width) @ self._across.to(grey))
        return F.layer_norm(small.flatten(1), (self.dim,), eps=1.0)
