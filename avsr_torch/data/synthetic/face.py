"""A drawn face whose mouth follows the articulation and whose head sways. Lengths are fractions of the picture."""

import math
import random
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

SIZE = 128
FACE: dict[str, Any] = {"eyes": ((0.34, 0.36), (0.66, 0.36)), "nose": (0.5, 0.54), "mouth": (0.5, 0.71)}

_Colour = tuple[int, int, int]
_Length = float | Tensor
_Points = tuple[Tensor, Tensor]  # x [W] and y [H, 1]

_MOUTH_ROWS, _MOUTH_COLUMNS = slice(76, 110), slice(38, 90)
_CAPTION = (
    "### # # #  # ### # # ### ### ### ###",
    "#   # # ## #  #  # # #    #   #  #  ",
    "###  #  # ##  #  ### ##   #   #  #  ",
    "  #  #  #  #  #  # # #    #   #  #  ",
    "###  #  #  #  #  # # ###  #  ### ###",
)


def draw_frames(times: Tensor, opening: Tensor, width: Tensor, teeth: Tensor, rng: random.Random) -> Tensor:
    """Pictures, uint8 [T, 3, SIZE, SIZE], from the mouth's shape at each of the times, all [T]."""
    pictures = _head().repeat(len(times), 1, 1, 1)
    shape = (curve[:, None, None, None] for curve in (opening, width, teeth))
    _draw_mouth(pictures[:, :, _MOUTH_ROWS, _MOUTH_COLUMNS], *shape)
    pictures = _swayed(pictures, times, rng).mul_(rng.uniform(0.9, 1.05)).clamp_(0, 255).round_().to(torch.uint8)
    letters = torch.tensor([[char == "#" for char in row] for row in _CAPTION])
    pictures[:, :, :7, :38] = F.pad(letters.to(torch.uint8) * 255, (1, 1, 1, 1))
    return pictures


def _pixel_centres(rows: slice = slice(None), columns: slice = slice(None)) -> _Points:
    centres = (torch.arange(SIZE) + 0.5) / SIZE
    return centres[columns], centres[rows, None]


def _ellipse(points: _Points, x: _Length, y: _Length, half_width: _Length, half_height: _Length) -> Tensor:
    """How much of each pixel an ellipse covers, with an edge one pixel wide."""
    across, down = (points[0] - x) / half_width, (points[1] - y) / half_height
    radius = torch.hypot(across, down).clamp_min(1e-6)
    slope = torch.hypot(across / half_width, down / half_height) / radius
    return ((1 - radius) / slope * SIZE + 0.5).clamp(0, 1)


def _paint(picture: Tensor, colour: _Colour, cover: Tensor) -> None:
    picture.lerp_(torch.tensor(colour, dtype=picture.dtype)[:, None, None], cover)


@cache
def _head() -> Tensor:
    """All that stands still, [3, SIZE, SIZE]."""
    points = _pixel_centres()
    picture = torch.tensor([70.0, 110.0, 140.0])[:, None, None].repeat(1, SIZE, SIZE)

    def blot(colour: _Colour, x: float, y: float, half_width: float, half_height: float) -> None:
        _paint(picture, colour, _ellipse(points, x, y, half_width, half_height))

    blot((60, 42, 30), 0.5, 0.38, 0.39, 0.33)  # hair
    blot((185, 145, 118), 0.5, 0.95, 0.18, 0.25)  # neck
    blot((214, 172, 142), 0.5, 0.53, 0.34, 0.40)
    for x, y in FACE["eyes"]:
        blot((80, 55, 40), x, y - 0.075, 0.075, 0.012)  # brow
        blot((120, 85, 70), x, y - 0.003, 0.070, 0.040)  # lids
        blot((240, 238, 232), x, y, 0.062, 0.030)
        blot((70, 105, 80), x, y, 0.029, 0.029)
        blot((15, 15, 15), x, y, 0.014, 0.014)
    x, y = FACE["nose"]
    blot((200, 156, 127), x, y - 0.06, 0.028, 0.085)  # bridge
    blot((186, 140, 114), x, y + 0.008, 0.066, 0.034)
    blot((228, 188, 160), x, y - 0.008, 0.028, 0.024)  # tip
    for side in (-0.034, 0.034):
        blot((85, 52, 45), x + side, y + 0.022, 0.017, 0.011)  # nostril
    grain = torch.randn(1, 1, SIZE // 3, SIZE // 3, generator=torch.Generator().manual_seed(0))
    return picture + 3 * F.interpolate(grain, SIZE, mode="bilinear")[0]


def _draw_mouth(region: Tensor, opening: Tensor, width: Tensor, teeth: Tensor) -> None:
    points = _pixel_centres(_MOUTH_ROWS, _MOUTH_COLUMNS)
    x, y = FACE["mouth"]
    half_width, half_gap = 0.085 + 0.075 * width, 0.003 + 0.055 * opening
    y = y + 0.4 * half_gap  # the jaw moves more than the upper lip
    lip = 0.042 - 0.016 * width  # rounded lips are fuller
    inside = _ellipse(points, x, y, 0.8 * half_width, half_gap)
    below_teeth = ((points[1] - (y - half_gap + 0.032 * teeth)) * SIZE + 0.5).clamp(0, 1)
    _paint(region, (185, 78, 84), _ellipse(points, x, y, half_width, half_gap + lip))
    _paint(region, (55, 22, 28), inside)
    _paint(region, (238, 234, 222), inside * (1 - below_teeth) * (3 * teeth).clamp(0, 1))


def _swayed(pictures: Tensor, times: Tensor, rng: random.Random) -> Tensor:
    """Shift, tilt and scale the head, starting within about a pixel of `FACE`."""

    def sway(reach: float) -> Tensor:
        wave = torch.sin(2 * math.pi * rng.uniform(0.15, 0.5) * times[:, None, None])
        return reach * (rng.uniform(-0.25, 0.25) + rng.uniform(-1, 1) * wave)

    angle, scale = sway(math.radians(4)), 1 + sway(0.02)
    cos, sin = scale * angle.cos(), scale * angle.sin()
    x, y = (2 * centres - 1 for centres in _pixel_centres())  # from -1 to 1, so that 0.05 is about three pixels
    grid = torch.stack([cos * x + (sway(0.05) - sin * y), sin * x + (sway(0.04) + cos * y)], 3)
    return F.grid_sample(pictures, grid, padding_mode="border", align_corners=False)
