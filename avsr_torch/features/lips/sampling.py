"""Upright views of a part of each picture.

Points are complex numbers x + iy, with the centre of the top-left pixel at 0. A *pose* [..., 2] is an origin and an
axis, and puts the point z at `origin + axis * z` in the picture. A face's pose has its origin between the eyes and its
axis from the left eye to the right one, so that z is in eye distances.
"""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from avsr_torch.data.frames import Box, Frames


def place(poses: Tensor, points: Tensor) -> Tensor:
    """Where `poses` [..., 2] put `points` [..., N]."""
    return poses[..., :1] + poses[..., 1:] * points


def relative_to(poses: Tensor, points: Tensor) -> Tensor:
    """The inverse of `place`."""
    return (points - poses[..., :1]) / poses[..., 1:]


def pose_of(points: Tensor) -> Tensor:
    """The pose of a face whose first two `points` [..., N] are its eyes."""
    return torch.stack([(points[..., 0] + points[..., 1]) / 2, points[..., 1] - points[..., 0]], -1)


def mouth_pose_of(faces: Tensor) -> Tensor:
    """The pose of `faces` [..., N], with its origin moved to their last point, the mouth."""
    return torch.stack([faces[..., -1], faces[..., 1] - faces[..., 0]], -1)


@dataclass(frozen=True)
class Grid:
    """Rows and columns of points around `centre`, `density` of them to an eye distance."""

    height: int
    width: int
    density: float
    centre: complex = 0j

    @property
    def corner(self) -> complex:
        """The top-left point."""
        return self.centre - complex(self.width - 1, self.height - 1) / (2 * self.density)

    def points(self, device: torch.device) -> Tensor:
        """All the points, row by row, [height * width]."""
        rows, columns = torch.arange(self.height, device=device), torch.arange(self.width, device=device)
        return self.corner + (columns + 1j * rows[:, None]).flatten() / self.density


@cache
def _basis(grid: Grid, device: torch.device) -> Tensor:
    """The rows 1, x and y of the grid's points, [3, height * width]."""
    points = grid.points(device)
    return torch.stack([torch.ones_like(points.real), points.real, points.imag])


class View:
    """The part of `frames` that `grid` covers under `poses` [T or 1, 2], averaged down to about the grid's density."""

    def __init__(self, frames: Frames, poses: Tensor, grid: Grid, *, grey: bool) -> None:
        height, width = frames.size
        corner = grid.corner - grid.centre
        corners = np.array([corner, -corner, corner.conjugate(), -corner.conjugate()]) + grid.centre
        origins, axes = poses.numpy(force=True).T[..., None]
        covered = origins + axes * corners
        left, top, right, bottom = covered.real.min(), covered.imag.min(), covered.real.max(), covered.imag.max()
        step = frames.step_near(float(abs(axes).mean()) / grid.density)
        (left, right), (top, bottom) = _span(left, right, width, step), _span(top, bottom, height, step)
        self._pixels = frames.window(Box(left, top, right, bottom), step, poses.device, grey=grey)
        # From a pose's four numbers to the 2 x 3 matrix that takes (1, x, y) to the window's coordinates in -1..1.
        x, y = 2 / (right - left), 2 / (bottom - top)
        linear = [[x, 0, 0, 0, 0, 0], [0, 0, 0, y, 0, 0], [0, x, 0, 0, 0, y], [0, 0, -x, 0, y, 0]]
        self._linear = self._pixels.new_tensor(linear)
        self._constant = self._pixels.new_tensor([(0.5 - left) * x - 1, 0, 0, (0.5 - top) * y - 1, 0, 0])

    def sample(self, poses: Tensor, grid: Grid, outside: str = "border") -> Tensor:
        """Bilinear samples [T, C, height, width] in 0..255. `outside` is `grid_sample`'s padding mode."""
        matrices = torch.addmm(self._constant, torch.view_as_real(poses).flatten(1), self._linear)
        where = (matrices.view(-1, 3) @ _basis(grid, poses.device)).view(-1, 2, grid.height, grid.width)
        where = where.permute(0, 2, 3, 1).expand(len(self._pixels), -1, -1, -1)
        return F.grid_sample(self._pixels, where, padding_mode=outside, align_corners=False)


def sample(frames: Frames, poses: Tensor, grid: Grid, *, grey: bool = False) -> Tensor:
    """Antialiased views [T, C, height, width] of `frames` at `grid` under `poses` [T or 1, 2]."""
    return View(frames, poses, grid, grey=grey).sample(poses, grid)


def _span(low: float, high: float, size: int, step: int) -> tuple[int, int]:
    """Whole steps inside 0..size that cover low..high. They start on a multiple, so that views agree."""
    unit = max(step, 2)
    start = min(max(math.floor(low) - step, 0), size - step) // unit * unit
    steps = min(math.ceil((high - start) / step) + 1, (size - start) // step)
    return start, start + step * max(steps, 1)
