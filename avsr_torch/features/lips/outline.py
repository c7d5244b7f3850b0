"""The lips' two contours, and reading a crop along them."""

from __future__ import annotations

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

COLUMNS = 21
"""Points on each edge of a lip, evenly spaced from one corner of the mouth to the other, both included."""


@dataclass(frozen=True)
class Lips:
    """Closed contours, as (x, y) in crop pixels.

    Both start at the corner on the picture's left, run along the upper lip to the other corner (point 20), and come
    back along the lower lip. So point 10 is the middle of the upper lip, and point 30 that of the lower one.

    Attributes:
        outer: where the lips meet the skin, [T, 40, 2].
        inner: around the opening, [T, 40, 2]. Its two halves coincide where the lips touch.
    """

    outer: Tensor
    inner: Tensor

    @staticmethod
    def from_edges(edges: Tensor) -> Lips:
        """The inverse of `edges`."""
        back = edges[:, 2:, 1:-1].flip(2)
        return Lips(torch.cat([edges[:, 0], back[:, 1]], 1), torch.cat([edges[:, 1], back[:, 0]], 1))

    @property
    def edges(self) -> Tensor:
        """[T, 4, 21, 2], each from left to right: outer upper, inner upper, inner lower, outer lower."""
        inner_lower, outer_lower = (ring.roll(-1, 1).flip(1)[:, :COLUMNS] for ring in (self.inner, self.outer))
        return torch.stack([self.outer[:, :COLUMNS], self.inner[:, :COLUMNS], inner_lower, outer_lower], 1)

    @property
    def corners(self) -> Tensor:
        """Left and right, [T, 2, 2]."""
        return self.outer[:, :: COLUMNS - 1]


def read(pictures: Tensor, points: Tensor) -> Tensor:
    """Bilinear samples [T, C, A, B] of `pictures` [T, C, H, W] at `points` [T, A, B, 2]. The border is repeated."""
    height, width = pictures.shape[2:]
    grid = points * points.new_tensor([2 / (width - 1), 2 / (height - 1)]) - 1
    return F.grid_sample(pictures, grid, padding_mode="border", align_corners=True)


def between(first: Tensor, second: Tensor, count: int) -> Tensor:
    """The middles [..., count, 2] of `count` equal steps from each point of `first` [..., 2] to that of `second`."""
    shares = (torch.arange(count, dtype=first.dtype, device=first.device)[:, None] + 0.5) / count
    return torch.lerp(first[..., None, :], second[..., None, :], shares)


def across(contour: Tensor, distances: Tensor) -> Tensor:
    """Points [T, N, D, 2] that are `distances` [D] outside evenly chosen points [T, N, 2] of a contour.

    They lie on the normals of a typical mouth: a fitted contour's own normals swing about wherever the lips touch.
    """
    count = contour.shape[1]
    angles = torch.arange(count, dtype=contour.dtype, device=contour.device) * (2 * torch.pi / count)
    normals = F.normalize(torch.stack([-angles.cos(), -2.5 * angles.sin()], 1), dim=1)
    return contour[:, :, None] + normals[:, None] * distances[:, None]
