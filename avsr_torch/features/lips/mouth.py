"""The mouth region of each frame: what every lip feature starts from."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, fields

import torch
import torch.nn.functional as F
from torch import Tensor

from avsr_torch.data.frames import Box, Frames
from avsr_torch.features.lips.sampling import Grid, mouth_pose_of, sample

CROP = Grid(64, 96, 64)
"""1.0 x 1.5 eye distances."""

_USUAL_EYES = (-0.5 - 1.15j, 0.5 - 1.15j)  # from the mouth, in eye distances


@dataclass(frozen=True)
class Mouth:
    """Consecutive frames' mouth regions. Positions are (x, y) in pixels, with the top-left pixel's centre at (0, 0).

    Attributes:
        times: float64 seconds, [T], on the CPU.
        valid: whether the mouth was found, [T]. Where it was not, the fields below are zero.
        eyes: [T, 2, 2] in the displayed picture, the eye on its left first.
        crops: float32 RGB in 0..255, [T, 3, 64, 96]: upright, centred on the mouth, 64 pixels to an eye distance.
            They have one grey channel if that was asked for.
        to_frame: [T, 2, 3], takes a crop's (x, y, 1) to the displayed picture's (x, y).
    """

    times: Tensor
    valid: Tensor
    eyes: Tensor
    crops: Tensor
    to_frame: Tensor

    def __len__(self) -> int:
        return len(self.times)

    @staticmethod
    def cat(pieces: Iterable[Mouth]) -> Mouth:
        """Join consecutive pieces."""
        pieces = list(pieces)
        return Mouth(*(torch.cat([getattr(piece, field.name) for piece in pieces]) for field in fields(Mouth)))


def cut_mouths(frames: Frames, faces: Tensor, valid: Tensor, *, grey: bool) -> Mouth:
    """The mouth regions of `faces` [T, 4] (see `face`), on the frames that are `valid`."""
    height, width = frames.size
    x, y = faces[:, 3].real, faces[:, 3].imag
    valid = valid & (x >= 0) & (x < width) & (y >= 0) & (y < height)
    faces = faces * valid[:, None]
    poses = mouth_pose_of(faces)
    if valid.all():
        crops = sample(frames, poses, CROP, grey=grey)
    else:
        crops = torch.zeros(len(frames), 1 if grey else 3, CROP.height, CROP.width, device=faces.device)
        if valid.any():
            crops[valid] = sample(frames[valid.nonzero()[:, 0].tolist()], poses[valid], CROP, grey=grey)
    across = poses[:, 1] / CROP.density
    columns = torch.stack([across, 1j * across, poses[:, 0] + poses[:, 1] * CROP.corner], 1)
    return Mouth(frames.times, valid, torch.view_as_real(faces[:, :2]), crops, torch.view_as_real(columns).mT)


def whole_mouths(frames: Frames, device: torch.device, *, grey: bool) -> Mouth:
    """Pictures that are mouth regions already, each stretched to a crop. The eyes are where they would usually be."""
    height, width = frames.size
    step = frames.step_near(min(height / CROP.height, width / CROP.width) / 4)
    pictures = frames.window(Box(0, 0, width, height), step, device, grey=grey)
    crops = F.interpolate(pictures, (CROP.height, CROP.width), mode="bilinear", antialias=True)
    valid = shows_something(crops)
    across, down = width / CROP.width, height / CROP.height
    to_frame = crops.new_tensor([[across, 0, (across - 1) / 2], [0, down, (down - 1) / 2]])
    in_crop = (torch.tensor(_USUAL_EYES, device=device) - CROP.corner) * CROP.density
    eyes = torch.view_as_real(in_crop) @ to_frame[:, :2].T + to_frame[:, 2]
    kept = valid[:, None, None]
    return Mouth(frames.times, valid, eyes * kept, crops * kept[..., None], to_frame * kept)


def shows_something(pictures: Tensor) -> Tensor:
    """Which of `pictures` [T, C, H, W] in 0..255 are not one flat colour."""
    return pictures.flatten(2).std(2, correction=0).amax(1) > 2
