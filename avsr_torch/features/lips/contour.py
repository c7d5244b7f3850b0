"""Fitting the lips' contours to mouth regions."""

import torch
from torch import Tensor, nn

from avsr_torch.features.lips.colour import COLOUR_MAPS, tones
from avsr_torch.features.lips.corners import CornerSearch
from avsr_torch.features.lips.cues import EdgeCues, Evidence
from avsr_torch.features.lips.edges import ShapeSearch, Snake
from avsr_torch.features.lips.mouth import CROP, Mouth
from avsr_torch.features.lips.outline import COLUMNS, Lips
from avsr_torch.features.lips.soft import bell

_BLOCK = 50  # frames fitted together: more would not stay in a CPU's cache
_CENTRED = 0.5  # weight of the crop's middle row against the estimated level of the lips
_TRUST = 0.85  # in the colour of the lips that the first fit found


class LipContours(nn.Module):
    """Finds the outer and inner contours in each frame by itself. Nothing in it is learned.

    The lips are fitted twice: with the colour that lips have in general, and then with the colour of those found.

    Args:
        colour: the lip-colour map, "adaptive" or "hue-saturation".

    Example:
        >>> lips = LipContours()(mouth)  # doctest: +SKIP
        >>> lips.outer.shape  # doctest: +SKIP
        torch.Size([25, 40, 2])
    """

    _along: Tensor
    _guess: Tensor
    _central: Tensor

    def __init__(self, colour: str = "adaptive") -> None:
        super().__init__()
        if colour not in COLOUR_MAPS:
            raise ValueError(f"expected one of the colour maps {list(COLOUR_MAPS)}, got {colour!r}")
        self.colour, self._map = colour, COLOUR_MAPS[colour]()
        self._corners, self._cues, self._shapes, self._snake = CornerSearch(), EdgeCues(), ShapeSearch(), Snake()
        x, y = (torch.arange(size) - (size - 1) / 2 for size in (CROP.width, CROP.height))
        sideways = torch.linspace(-1, 1, COLUMNS)
        # The first guess: a closed mouth so large that the band around it is sure to be skin.
        heights = torch.tensor([[-13.0], [0], [0], [16]]) * (1 - sideways.square()).sqrt()
        guess = torch.stack([(28 * sideways - x[0]).expand(4, -1), heights - y[0]], 2)
        self.register_buffer("_along", (sideways[:, None] + 1) / 2, persistent=False)
        self.register_buffer("_guess", guess, persistent=False)
        self.register_buffer("_central", bell(y[:, None] / 10) * bell(x / 14), persistent=False)

    @torch.no_grad()
    def forward(self, mouth: Mouth) -> Lips:
        """The contours. On frames that are not valid they are finite, and mean nothing."""
        crops = mouth.crops.to(self._guess.dtype)
        with torch.autocast(crops.device.type, enabled=False):
            return Lips.from_edges(torch.cat([self._fit(block) for block in crops.split(_BLOCK)]))

    def _fit(self, crops: Tensor) -> Tensor:
        channels = tones(crops)
        colour = self._map(crops, channels, Lips.from_edges(self._guess.expand(len(crops), -1, -1, -1)), 0.0)
        rows = (colour.clamp(0, 1.5).square() * self._central).sum(2) + 1e-3
        level = (rows * torch.arange(CROP.height, device=crops.device)).sum(1) / rows.sum(1)
        bases, evidence = self._look(channels, colour, level)
        first = _place(bases, self._shapes(evidence))

        colour = self._map(crops, channels, Lips.from_edges(first), _TRUST)
        level = torch.lerp(first[:, 0, COLUMNS // 2, 1], first[:, 3, COLUMNS // 2, 1], 0.4)
        bases, evidence = self._look(channels, colour, level)
        return _place(bases, self._snake(evidence, self._shapes(evidence)))

    def _look(self, channels: Tensor, colour: Tensor, level: Tensor) -> tuple[Tensor, Evidence]:
        """Points [T, 21, 2] on the line between the corners, and the evidence above and below them."""
        corners = self._corners(channels[:, 2], colour, level + _CENTRED * ((CROP.height - 1) / 2 - level))
        bases = torch.lerp(corners[:, :1], corners[:, 1:], self._along)
        return bases, self._cues(channels, colour, bases)


def _place(bases: Tensor, heights: Tensor) -> Tensor:
    """The edges [T, 4, 21, 2] that run `heights` [T, 4, 21] below `bases` [T, 21, 2]."""
    return bases[:, None] + nn.functional.pad(heights[..., None], (1, 0))
