"""What a crop says about where the edges of the lips are, between known corners.

The crop is read along 21 columns that stand on the line between the corners, so an edge is 21 heights: pixels below
that line.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from avsr_torch.features.lips.outline import COLUMNS, read
from avsr_torch.features.lips.soft import bell, saturate, smoothing

HIGHEST, LOWEST = -26, 34  # the heights that are read, in crop pixels

# Log odds of an edge, for each unit of a cue's mean along it.
_UPPER_COLOUR, _UPPER_ROLL = 45.0, 200.0
_LOWER_COLOUR, _LOWER_SHADE, _LOWER_LIP = 70.0, 1.8, 2.5
_SEAM, _INNER_STEP, _OPEN, _SURELY_OPEN = 20.0, 20.0, 1.5, 4.0


def axes() -> tuple[Tensor, Tensor]:
    """The heights that are read, and the columns' places from -1 to 1."""
    return torch.arange(HIGHEST, LOWEST + 1.0), torch.linspace(-1, 1, COLUMNS)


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
    inside: Tensor
    near: Tensor
    slope: Tensor
    roll: Tensor
    valley: Tensor
    above: Tensor

    def __init__(self) -> None:
        super().__init__()
        heights, sideways = axes()
        size = len(heights)
        ridge = smoothing(size, 0.8) - smoothing(size, 2.5)
        for name, value in {
            "heights": heights,
            "middle": (1 - sideways.square())[:, None] * bell((heights - 2) / 8),
            "inside": ((15 - (heights - 5).abs()) / 5).clamp(0, 1),  # short of where a black moustache begins
            "near": smoothing(size, 2.0),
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
        lip = lip.clamp(
            -0.5, 0.9
        )  # Redness keeps rising towards the line between the lips, which must not count as an outer edge.
        hollow = _hollow(redness, light) * self.inside
        weights = (lip.clamp(min=0).square() * (1 - hollow) + 1e-3) * self.middle
        weights = weights / weights.sum((1, 2), keepdim=True)
        lip_redness, lip_light, lip_colour = ((weights * x).sum((1, 2), keepdim=True) for x in (redness, light, lip))
        light = light - lip_light
        colour_step, light_step = lip @ self.slope, light @ self.slope
        seam = _SEAM * saturate(light @ self.valley, 0.3)

        # The opening is darker or paler than the lips. In a grey picture, brightness stands in for paleness.
        pale = (lip_redness - redness + 0.015 * light) / (lip_redness.abs() + 0.02)
        surely_open = hollow + _teeth(redness, light) * (2 * pale).clamp(0, 1)
        is_open = _OPEN * (pale.maximum(-light / 0.6) - 0.3).clamp(-0.5, 0.5) + _SURELY_OPEN * surely_open
        is_lip = _LOWER_LIP * (lip - 0.35 * lip_colour).clamp(-0.5, 0.5)

        # A pale roll of skin borders the upper lip, even where that has the skin's own colour.
        top = _UPPER_COLOUR * saturate(colour_step, 0.4) + _UPPER_ROLL * saturate(light @ self.roll, 0.06)
        bottom = -_LOWER_COLOUR * saturate(colour_step + _LOWER_SHADE * saturate(light_step, 0.1), 0.4)
        clear = (1 - 3 * surely_open @ self.near).clamp(
            min=0
        )  # Suppress the rim of the opening as an outer edge, however sharp it is.

        # A sum over a region is the difference of running sums at its two edges. The floor earns little by taking
        # lip in, or it would creep into the upper one.
        roof, floor = seam - is_open @ self.above, seam + (is_open - is_lip.clamp(max=0.3)) @ self.above
        edges = torch.stack([clear * top, roof, floor, clear * bottom + is_lip @ self.above], 1)
        return Evidence(edges, _INNER_STEP * saturate(light_step, 0.15).abs() - seam)


def _hollow(redness: Tensor, light: Tensor) -> Tensor:
    """From 0 to 1: far darker than the skin both above and below the mouth, and without a dark lipstick's colour."""
    return ((_around(light).amin(0) - light - 0.6) / 0.3).clamp(0, 1) * (1 - redness / 0.3).clamp(0, 1)


def _teeth(redness: Tensor, light: Tensor) -> Tensor:
    """From 0 to 1: far brighter or whiter than that skin, and brighter than the lips, where `light` is 0."""
    skin_light, skin_redness = _around(light).amax(0).clamp(min=0), _around(redness).amin(0)
    brighter = light - skin_light - 0.3
    whiter = ((skin_redness - redness) / (skin_redness.abs() + 0.02) - 0.3).minimum(light)
    return (5 * brighter.maximum(whiter)).clamp(0, 1)


def _around(values: Tensor) -> Tensor:
    """The means [2, T, 1, 1] of the highest and of the lowest rows, where there are no lips."""
    return torch.stack([values[..., :12].mean((1, 2)), values[..., -6:].mean((1, 2))])[..., None, None]
