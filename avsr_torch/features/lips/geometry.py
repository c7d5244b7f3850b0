"""The seven lip measurements of Seymour, Ming and Stewart (2005)."""

import torch
from torch import Tensor, nn

from avsr_torch.features.lips.mouth import Mouth
from avsr_torch.features.lips.outline import COLUMNS, Lips, between, read

_MIDDLE = slice(COLUMNS // 2 - 1, COLUMNS // 2 + 2)
# Teeth have less than this share of the lower lip's redness, and more than this share of its green.
_PALE, _BRIGHT, _SOFTNESS = 0.7, 0.9, 0.125


class LipGeometry(nn.Module):
    """Width, four heights, the opening's area and that of the teeth, in crop pixels.

    The heights are taken in the middle of the mouth, from the line between its corners: up to the upper lip's outer
    (h1) and inner (h2) edges, and down to the lower lip's inner (h3) and outer (h4) ones. So h2 + h3 is the opening.
    """

    names = ("w", "h1", "h2", "h3", "h4", "area", "teeth")
    dim = len(names)
    needs_contours = True

    def forward(self, mouth: Mouth, lips: Lips) -> Tensor:
        """[T, 7], in the order of `names`."""
        edges, (left, right) = lips.edges, lips.corners.unbind(1)
        below = edges[:, :, _MIDDLE, 1].mean(2) - (left[:, 1:] + right[:, 1:]) / 2
        strips = (edges[:, 2, :, 1] - edges[:, 1, :, 1]) * (right[:, :1] - left[:, :1]) / (COLUMNS - 1)
        teeth = strips * _teeth(mouth.crops.to(edges.dtype), edges)
        width = (right - left).norm(dim=1, keepdim=True)
        return torch.cat([width, -below[:, :2], below[:, 2:], torch.stack([strips, teeth], 1).sum(2)], 1)


def _teeth(crops: Tensor, edges: Tensor) -> Tensor:
    """The share [T, 21] of each column of the opening that is teeth."""
    red, green = read(crops[:, :2], between(edges[:, 1], edges[:, 2], 8)).unbind(1)
    on_lip = read(crops[:, :2], between(edges[:, 2, 5:-5], edges[:, 3, 5:-5], 4))
    lip_red, lip_green = on_lip.mean((2, 3), keepdim=True).unbind(1)
    redness = _redness(red, green) / _redness(lip_red, lip_green).clamp(min=0.02)
    pale, bright = (_PALE - redness) / _SOFTNESS, (green / (lip_green + 1) - _BRIGHT) / _SOFTNESS
    return (pale.sigmoid() * bright.sigmoid()).mean(2)


def _redness(red: Tensor, green: Tensor) -> Tensor:
    return (red - green) / (red + green + 8)
