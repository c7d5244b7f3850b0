"""From evidence to the heights of the lips' four edges.

A snake started from a guess would stop at the first moustache or row of teeth. So it starts from the mean of all the
mouths in a family of smooth, symmetric ones, each weighted by how well it fits.
"""

import torch
from torch import Tensor, nn

from avsr_torch.features.lips.cues import HIGHEST, LOWEST, Evidence, axes
from avsr_torch.features.lips.outline import COLUMNS
from avsr_torch.features.lips.soft import bell, odds

_HALF = COLUMNS // 2
_ROOF, _FLOOR = -14, 22  # the opening's limits, in crop pixels below the corners
_OPENING = slice(_ROOF - HIGHEST, _FLOOR - HIGHEST + 1)

# Lips are about this thick in the middle, in crop pixels, times a fullness that they share.
_UPPER, _UPPER_SPREAD, _LOWER, _LOWER_SPREAD, _FULLNESS_SPREAD = 8.0, 1.8, 10.0, 1.6, 0.2
_SMILE_SPREAD = 2.5  # of the opening's height, around that of the corners

_STEPS, _REACH, _TENSION, _PULL = 2, 1.5, 3.0, 0.3  # the snake's


class ShapeSearch(nn.Module):
    """The posterior mean of a family of mouths. The outer edges are independent, given the opening and the fullness."""

    upper: Tensor
    inner: Tensor
    lower: Tensor
    upper_path: Tensor
    inner_path: Tensor
    lower_path: Tensor
    inner_prior: Tensor
    upper_link: Tensor
    lower_link: Tensor

    def __init__(self) -> None:
        super().__init__()
        sideways = axes()[1].abs()
        tops, bottoms = torch.arange(-24.0, 1), torch.arange(0.0, 33)
        cupids_bow = (1 - sideways / 0.25).clamp(min=0)
        arches = [tops[:, None] * (1 - sideways**power) for power in (1.3, 1.7, 2.2)]
        upper = torch.stack([arch + dip * cupids_bow for arch in arches for dip in (1.5, 3.0)], 1)
        lower = torch.stack([bottoms[:, None] * (1 - sideways**power) for power in (1.8, 2.2, 2.8)], 1)

        roof, floor = torch.cartesian_prod(torch.arange(_ROOF, 9.0), torch.arange(-8.0, _FLOOR + 1)).unbind(1)
        smile = (0.6 * roof + 0.4 * floor + 1) / _SMILE_SPREAD
        possible = (floor >= roof) & (smile.abs() < 3.5)
        roof, floor, smile = roof[possible], floor[possible], smile[possible]
        seam = ((roof + floor) / 2)[:, None, None] * (1 - sideways.square())
        widths = torch.tensor([0.55, 0.75, 0.95])[:, None]
        gap = (floor - roof)[:, None, None] * (1 - (sideways / widths) ** 2.5).clamp(min=0)
        inner = torch.stack([seam - gap / 2, seam + gap / 2], 2)
        inner_path = _path(inner)[..., _OPENING]
        parted = inner_path.sum(2, keepdim=True) * _parted(gap[:, :, None, 1 : _HALF + 1, None])

        fullness = torch.linspace(0.55, 1.45, 7)[:, None]
        likely = bell(fullness.log() / _FULLNESS_SPREAD)
        upper_link = likely * bell((roof - tops[:, None, None] - _UPPER * fullness) / _UPPER_SPREAD)
        lower_link = bell((bottoms[:, None, None] - floor - _LOWER * fullness) / _LOWER_SPREAD)
        for name, value in {
            "upper": upper,  # [heights, shapes, 21]
            "inner": inner,  # [roofs and floors, widths, 2, 21]
            "lower": lower,
            "upper_path": _path(upper).flatten(2),
            "inner_path": torch.cat([inner_path, parted], 2).flatten(2),
            "lower_path": _path(lower).flatten(2),
            "inner_prior": -smile.square()[:, None] / 2,
            "upper_link": upper_link,  # [heights, fullness, roofs and floors]
            "lower_link": lower_link,
        }.items():
            self.register_buffer(name, value, persistent=False)

    def forward(self, evidence: Evidence) -> Tensor:
        """The heights [T, 4, 21] of the four edges."""
        fields = torch.cat([evidence.edges[:, :3], evidence.parting[:, None], evidence.edges[:, 3:]], 1)
        fields = fields[:, :, 1 : _HALF + 1] + fields[:, :, _HALF:-1].flip(2)  # The family is symmetric.
        upper = odds(torch.tensordot(fields[:, 0].flatten(1), self.upper_path, ([1], [2])))
        within = fields[:, 1:4, :, _OPENING].flatten(1)
        inner = odds(torch.tensordot(within, self.inner_path, ([1], [2])) + self.inner_prior)
        lower = odds(torch.tensordot(fields[:, 4].flatten(1), self.lower_path, ([1], [2])))

        from_upper = torch.tensordot(upper.sum(2), self.upper_link, 1)
        from_lower = torch.tensordot(lower.sum(2), self.lower_link, 1)
        opening = inner.sum(2)[:, None]
        top = _mean(upper, (opening * from_lower).flatten(1) @ self.upper_link.flatten(1).T, self.upper)
        bottom = _mean(lower, (opening * from_upper).flatten(1) @ self.lower_link.flatten(1).T, self.lower)
        return torch.cat([top[:, None], _mean(inner, (from_upper * from_lower).sum(1), self.inner), bottom[:, None]], 1)


class Snake(nn.Module):
    """An active contour: each point is pulled to the best evidence nearby, and tension holds the edge to its start."""

    heights: Tensor
    elastic: Tensor

    def __init__(self) -> None:
        super().__init__()
        stretch = torch.eye(COLUMNS).diff(dim=0)
        elastic = torch.zeros(COLUMNS, COLUMNS)  # The corners stay where they are.
        elastic[1:-1, 1:-1] = (torch.eye(COLUMNS) + _TENSION * stretch.T @ stretch)[1:-1, 1:-1].inverse()
        self.register_buffer("heights", axes()[0], persistent=False)
        self.register_buffer("elastic", elastic, persistent=False)

    def forward(self, evidence: Evidence, start: Tensor) -> Tensor:
        """Heights [T, 4, 21] that have moved on from `start`, and don't cross."""
        nearby = (start[..., None].round() + torch.arange(-4, 5, device=start.device)).clamp(HIGHEST, LOWEST)
        index = (nearby - HIGHEST).long()
        pull, heights = evidence.edges.gather(3, index), start
        parted = _parted(start[:, 2:3] - start[:, 1:2])[..., None]
        pull[:, 1:3] += parted * evidence.parting[:, None].expand(-1, 2, -1, -1).gather(3, index[:, 1:3])
        for _ in range(_STEPS):
            weights = (_PULL * pull - ((nearby - heights[..., None]) / _REACH).square() / 2).softmax(3)
            heights = start + ((weights * nearby).sum(3) - start) @ self.elastic
        top, roof, floor, bottom = heights.unbind(1)
        crossed = (roof - floor).clamp(min=0) / 2
        roof, floor = roof - crossed, floor + crossed
        return torch.stack([top.minimum(roof), roof, floor, bottom.maximum(floor)], 1)


def _parted(gap: Tensor) -> Tensor:
    """From 0 where the lips touch to 1 where their two inner edges can be told apart."""
    return (gap / 3).clamp(0, 1)


def _path(edges: Tensor) -> Tensor:
    """Weights [..., 10, heights] that average a field, folded in two, along symmetric `edges` [..., 21]."""
    weights = (1 - (edges[..., 1 : _HALF + 1, None] - axes()[0]).abs()).clamp(min=0) / COLUMNS
    weights[..., -1, :] /= 2  # Folding counts the middle column twice.
    return weights


def _mean(own: Tensor, others: Tensor, shapes: Tensor) -> Tensor:
    """The mean of `shapes` [A, B, ...], weighted by their `own` odds [T, A, B] and by the other edges' [T, A]."""
    weights = own * (others / others.amax(1, keepdim=True)).clamp(min=1e-15)[..., None]
    return torch.tensordot(weights / weights.sum((1, 2), keepdim=True), shapes, 2)
