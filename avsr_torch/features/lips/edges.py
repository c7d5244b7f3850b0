"""The four edges of the lips, between known corners.

The crop is read along 21 columns that stand on the line between the corners, so an edge is 21 heights: pixels below
that line. A snake started from a guess would stop at the first moustache or row of teeth. So it starts from the mean
of all mouths in a family of smooth, symmetric ones, each weighted by how well it fits.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from avsr_torch.features.lips.outline import COLUMNS, read
from avsr_torch.features.lips.soft import bell, odds, saturate, smoothing

_HIGHEST, _LOWEST = -26, 34  # the heights that are read, in crop pixels
_SKIN_ROWS = 12  # the first of them, which are above any lip
_HALF = COLUMNS // 2

# Log odds of an edge, for each unit of a cue's mean along it.
_UPPER_COLOUR, _UPPER_ROLL = 45.0, 200.0
_LOWER_COLOUR, _LOWER_SHADE, _LOWER_LIP = 70.0, 1.8, 2.5
_SEAM, _INNER_STEP, _TEETH = 15.0, 20.0, 4.0


# Lips are about this thick in the middle, in crop pixels, times a fullness that they share.
_UPPER, _UPPER_SPREAD, _LOWER, _LOWER_SPREAD, _FULLNESS_SPREAD = 8.0, 1.8, 10.0, 1.6, 0.2
_SMILE_SPREAD = 2.5  # of the opening's height, around that of the corners

_STEPS, _REACH, _TENSION, _PULL = 2, 1.5, 3.0, 0.3  # the snake's


class Evidence(NamedTuple):
    """Log odds at each column and height.

    Attributes:
        edges: of each of the four edges passing there, [T, 4, 21, heights].
        parting: what the inner edges gain if they don't touch, [T, 21, heights].
    """

    edges: Tensor
    parting: Tensor


class EdgeCues(nn.Module):
    """Turns a crop's tones and lip colour into `Evidence`."""

    heights: Tensor
    middle: Tensor
    slope: Tensor
    roll: Tensor
    valley: Tensor
    above: Tensor

    def __init__(self) -> None:
        super().__init__()
        heights, sideways = _axes()
        size = len(heights)
        ridge = smoothing(size, 0.8) - smoothing(size, 2.5)
        for name, value in {
            "heights": heights,
            "middle": (1 - sideways.square())[:, None] * bell((heights - 2) / 8),
            "slope": torch.gradient(smoothing(size, 1.0), dim=1)[0],
            "roll": torch.cat([ridge[:, :1], ridge[:, :-1]], 1),
            "valley": smoothing(size, 2.0) - smoothing(size, 0.7),
            "above": torch.ones(size, size).triu() - torch.eye(size) / 2,
        }.items():
            self.register_buffer(name, value, persistent=False)

    def forward(self, channels: Tensor, colour: Tensor, bases: Tensor) -> Evidence:
        """From `tones` [T, 3, H, W] and lip colour [T, H, W], on columns that stand on `bases` [T, 21, 2]."""
        points = bases[:, :, None] + torch.stack([torch.zeros_like(self.heights), self.heights], 1)
        redness, light, lip = read(torch.stack([channels[:, 0], channels[:, 2], colour], 1), points).unbind(1)
        lip = lip.clamp(-0.5, 0.9)  # Lips get ever redder towards the seam, which is no edge of theirs.
        weights = (lip.clamp(min=0).square() + 1e-3) * self.middle
        weights = weights / weights.sum((1, 2), keepdim=True)
        lip_redness, lip_light, lip_colour = ((weights * x).sum((1, 2), keepdim=True) for x in (redness, light, lip))
        light = light - lip_light
        colour_step, light_step = lip @ self.slope, saturate(light @ self.slope, 0.1)

        # The opening is darker than the lips, or paler where teeth show. A sum over a region is a difference of
        # running sums at its two edges.
        dark, pale = -light / 0.6, (lip_redness - redness) / (lip_redness.abs() + 0.02)
        skin_light = light[:, :, :_SKIN_ROWS].mean((1, 2), keepdim=True).clamp(min=0)
        teeth = ((light - skin_light - 0.3) / 0.2).clamp(0, 1) * (2 * pale).clamp(0, 1)
        opening = ((torch.maximum(dark, pale) - 0.3).clamp(-0.5, 0.5) + _TEETH * teeth) @ self.above
        lower_lip = _LOWER_LIP * (lip - 0.35 * lip_colour).clamp(-0.5, 0.5) @ self.above
        seam = _SEAM * saturate(light @ self.valley, 0.3)
        # A pale roll of skin borders the upper lip, even where that has the skin's own colour.
        upper = _UPPER_COLOUR * saturate(colour_step, 0.4) + _UPPER_ROLL * saturate(light @ self.roll, 0.06)
        lower = lower_lip - _LOWER_COLOUR * saturate(colour_step + _LOWER_SHADE * light_step, 0.4)
        edges = torch.stack([upper, seam - opening, seam + opening - lower_lip, lower], 1)
        return Evidence(edges, _INNER_STEP * light_step.abs())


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
        sideways = _axes()[1].abs()
        tops, bottoms = torch.arange(-24.0, 1), torch.arange(0.0, 33)
        cupids_bow = (1 - sideways / 0.25).clamp(min=0)
        arches = [tops[:, None] * (1 - sideways**power) for power in (1.3, 1.7, 2.2)]
        upper = torch.stack([arch + dip * cupids_bow for arch in arches for dip in (1.5, 3.0)], 1)
        lower = torch.stack([bottoms[:, None] * (1 - sideways**power) for power in (1.8, 2.2, 2.8)], 1)

        roof, floor = torch.cartesian_prod(torch.arange(-14.0, 9), torch.arange(-8.0, 23)).unbind(1)
        smile = (0.6 * roof + 0.4 * floor + 1) / _SMILE_SPREAD
        possible = (floor >= roof) & (smile.abs() < 3.5)
        roof, floor, smile = roof[possible], floor[possible], smile[possible]
        seam = ((roof + floor) / 2)[:, None, None] * (1 - sideways.square())
        widths = torch.tensor([0.55, 0.75, 0.95])[:, None]
        gap = (floor - roof)[:, None, None] * (1 - (sideways / widths) ** 2.5).clamp(min=0)
        inner = torch.stack([seam - gap / 2, seam + gap / 2], 2)
        inner_path = _path(inner)
        parted = inner_path.sum(2, keepdim=True) * (gap[:, :, None, 1 : _HALF + 1, None] / 3).clamp(max=1)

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
            "upper_link": upper_link.clamp(min=1e-7),  # [heights, fullness, roofs and floors]
            "lower_link": lower_link.clamp(min=1e-7),
        }.items():
            self.register_buffer(name, value, persistent=False)

    def forward(self, evidence: Evidence) -> Tensor:
        """The heights [T, 4, 21] of the four edges."""
        fields = torch.cat([evidence.edges[:, :3], evidence.parting[:, None], evidence.edges[:, 3:]], 1)
        fields = fields[:, :, 1 : _HALF + 1] + fields[:, :, _HALF:-1].flip(2)  # The family is symmetric.
        upper = odds(torch.tensordot(fields[:, 0].flatten(1), self.upper_path, ([1], [2])))
        inner = odds(torch.tensordot(fields[:, 1:4].flatten(1), self.inner_path, ([1], [2])) + self.inner_prior)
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
        self.register_buffer("heights", _axes()[0], persistent=False)
        self.register_buffer("elastic", elastic, persistent=False)

    def forward(self, evidence: Evidence, start: Tensor) -> Tensor:
        """Heights [T, 4, 21] that have moved on from `start`, and don't cross."""
        nearby = (start[..., None].round() + torch.arange(-4, 5, device=start.device)).clamp(_HIGHEST, _LOWEST)
        pull, heights = _PULL * evidence.edges.gather(3, (nearby - _HIGHEST).long()), start
        for _ in range(_STEPS):
            weights = (pull - ((nearby - heights[..., None]) / _REACH).square() / 2).softmax(3)
            heights = start + ((weights * nearby).sum(3) - start) @ self.elastic
        top, roof, floor, bottom = heights.unbind(1)
        crossed = (roof - floor).clamp(min=0) / 2
        roof, floor = roof - crossed, floor + crossed
        return torch.stack([top.minimum(roof), roof, floor, bottom.maximum(floor)], 1)


def _axes() -> tuple[Tensor, Tensor]:
    """The heights that are read, and the columns' places from -1 to 1."""
    return torch.arange(_HIGHEST, _LOWEST + 1.0), torch.linspace(-1, 1, COLUMNS)


def _path(edges: Tensor) -> Tensor:
    """Weights [..., 10, heights] that average a field, folded in two, along symmetric `edges` [..., 21]."""
    weights = (1 - (edges[..., 1 : _HALF + 1, None] - _axes()[0]).abs()).clamp(min=0) / COLUMNS
    weights[..., -1, :] /= 2  # Folding counts the middle column twice.
    return weights


def _mean(own: Tensor, others: Tensor, shapes: Tensor) -> Tensor:
    """The mean of `shapes` [A, B, ...], weighted by their `own` odds [T, A, B] and by the other edges' [T, A]."""
    weights = own * (others / others.amax(1, keepdim=True)).clamp(min=1e-15)[..., None]
    return torch.tensordot(weights / weights.sum((1, 2), keepdim=True), shapes, 2)
