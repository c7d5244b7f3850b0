"""Videos in which a picture moves in a known way. Points are complex numbers x + iy."""

import torch
import torch.nn.functional as F

from avsr_torch.data.media import Frames
from avsr_torch.features.lips import Mouth


def film(pictures, shifts, turns, size):
    """Show the point p of `pictures` [T or 1, 3, H, W] at `shifts + turns * p` [T], in frames of `size`."""
    points = torch.arange(size[1]) + 1j * torch.arange(size[0])[:, None]
    frames = []
    for picture, shift, turn in zip(pictures.expand(len(shifts), -1, -1, -1), shifts, turns, strict=True):
        where = (2 * torch.view_as_real((points - shift) / turn) + 1) / torch.tensor(picture.shape[:0:-1]) - 1
        frames.append(F.grid_sample(picture[None].float(), where[None], padding_mode="border", align_corners=False))
    return torch.cat(frames).round().byte()


def track(tracker, pixels, piece=25):
    times = torch.arange(len(pixels), dtype=torch.float64) / 25
    return Mouth.cat(tracker.track(map(Frames, pixels.split(piece), times.split(piece))))


def eyes_of(mouth):
    return torch.view_as_complex(mouth.eyes.contiguous())


def centres_of(mouth):
    return torch.view_as_complex((mouth.to_frame @ torch.tensor([47.5, 31.5, 1])).contiguous())
