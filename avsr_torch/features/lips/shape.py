"""What the shape and intensity model of Dupont and Luettin (1998) is made from, before its principal components."""

import torch
from torch import Tensor, nn

from avsr_torch.features.lips.colour import grey
from avsr_torch.features.lips.mouth import Mouth
from avsr_torch.features.lips.outline import COLUMNS, Lips, across, read

_POINTS = 2 * (COLUMNS - 1)  # of one contour
_REACH, _SAMPLES = 6.0, 7  # a profile runs this many crop pixels to each side of its contour


class LipShape(nn.Module):
    """Both contours, moved, turned and scaled to put the mouth's corners at (-0.5, 0) and (0.5, 0)."""

    dim = 2 * _POINTS * 2
    needs_contours = True

    def forward(self, mouth: Mouth, lips: Lips) -> Tensor:
        """[T, 160]: x and y of each outer point, then of each inner one."""
        points = torch.view_as_complex(torch.cat([lips.outer, lips.inner], 1))
        left, right = points[:, :1], points[:, COLUMNS - 1 : COLUMNS]
        return torch.view_as_real((points - (left + right) / 2) / (right - left)).flatten(1)


class LipProfiles(nn.Module):
    """Grey levels across every second point of both contours, as shares of their mean, so that exposure drops out."""

    dim = _POINTS * _SAMPLES
    needs_contours = True

    def forward(self, mouth: Mouth, lips: Lips) -> Tensor:
        """[T, 280]: the outer contour's profiles, then the inner one's, each from the inside out."""
        distances = torch.linspace(-_REACH, _REACH, _SAMPLES, dtype=lips.outer.dtype, device=lips.outer.device)
        points = torch.cat([across(contour[:, ::2], distances) for contour in (lips.outer, lips.inner)], 1)
        levels = read(grey(mouth.crops.to(points.dtype)), points).flatten(1)
        return levels / levels.mean(1, keepdim=True).clamp(min=1)
