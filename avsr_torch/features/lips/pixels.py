"""Appearance features: the mouth's grey levels."""

import torch.nn.functional as F
from torch import Tensor, nn

from avsr_torch.features.lips.mouth import CROP, Mouth

_LUMA = (0.299, 0.587, 0.114)


class Pixels(nn.Module):
    """The grey mouth region at a low resolution, flattened. Each frame has mean 0 and variance 1, whatever the light.

    Args:
        height, width: the size that the crop is reduced to.
    """

    def __init__(self, height: int = 16, width: int = 24) -> None:
        super().__init__()
        self.height, self.width = height, width
        self.dim = height * width

    def forward(self, mouth: Mouth) -> Tensor:
        """[T, dim]; zero on frames that are not valid."""
        crops = mouth.crops.float()
        grey = (crops.new_tensor(_LUMA) @ crops.flatten(2)).view(-1, 1, CROP.height, CROP.width)
        small = F.adaptive_avg_pool2d(grey, (self.height, self.width))
        return F.layer_norm(small.flatten(1), (self.dim,), eps=1.0)
