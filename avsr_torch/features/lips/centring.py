"""Centring on the mouth. The detector places it up to a fifth of an eye distance too high, and unevenly."""

import torch
import torch.nn.functional as F
from torch import Tensor

from avsr_torch.data.frames import Frames
from avsr_torch.features.lips.sampling import Grid, sample

_AROUND = Grid(32, 48, 32, 0.03j)  # centred where the lips usually are, from the detector's point
_SPREAD = 0.13  # eye distances within which they are to be expected
_HALF_WIDTH = 0.45  # of the line between the lips
_LINE = 2  # rows from that line to the lips on either side
_SHIFT = 8  # columns by which the mirror image is moved, either way


def mouth_offset(frames: Frames, poses: Tensor) -> Tensor:
    """Where the middle of the mouth is on average, relative to `poses` [T, 2] that have their origins near it."""
    # In logarithms, dark and light skin have the same contrast.
    pictures = (sample(frames, poses, _AROUND, grey=True)[:, 0].clamp(min=0) + 10).log()
    points = _AROUND.points(poses.device).view(_AROUND.height, _AROUND.width)
    return torch.complex(_axis_of_symmetry(pictures.mean(0)), _lip_line(pictures, points))


def _lip_line(pictures: Tensor, points: Tensor) -> Tensor:
    """The height of the thin dark line between the lips. The filter rejects thick moustaches and short nostrils."""
    smooth = F.avg_pool1d(pictures, 3, 1, 1)[..., points[0].real.abs() < _HALF_WIDTH]
    above, middle, below = smooth[:, : -2 * _LINE], smooth[:, _LINE:-_LINE], smooth[:, 2 * _LINE :]
    depth = (torch.minimum(above, below) - middle).clamp(min=0).mean((0, 2))
    heights = points[_LINE:-_LINE, 0].imag
    prior = torch.exp(-0.5 * ((heights - _AROUND.centre.imag) / _SPREAD) ** 2)
    evidence = (F.avg_pool1d(depth[None], 3, 1, 1)[0] + 1e-4) * prior
    return (4 * evidence.log()).softmax(0) @ heights


def _axis_of_symmetry(picture: Tensor) -> Tensor:
    """The x about which horizontal edges best match their mirror image. Side lighting does not affect them."""
    taper = torch.hann_window(_AROUND.width, periodic=False, device=picture.device).clamp(max=0.5)
    edges = (picture[2:] - picture[:-2])[3:-3] * taper
    match = F.conv1d(edges[None], edges.flip(1)[None], padding=_SHIFT)[0, 0]
    peak = match[1:-1].argmax() + 1
    before, at, after = match[peak - 1], match[peak], match[peak + 1]
    fraction = ((after - before) / (2 * (2 * at - before - after)).clamp(min=1e-9)).clamp(-1, 1)
    return (peak + fraction - _SHIFT) / (2 * _AROUND.density)
