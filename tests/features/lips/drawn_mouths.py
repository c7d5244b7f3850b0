"""Mouth regions whose true contours are known."""

import torch
import torch.nn.functional as F

from avsr_torch.features.lips import Lips, Mouth

PALE = {"skin": (225, 180, 155), "lip": (200, 120, 120)}
DARK = {"skin": (85, 58, 45), "lip": (80, 46, 46)}
LIPSTICK = {"skin": (190, 140, 110), "lip": (160, 20, 50)}
TEETH, CAVITY, HAIR = (235, 230, 215), (25, 12, 12), (45, 38, 30)


def true_heights(sideways, opening):
    """The four edges below the corners' line, at `sideways` from -1 to 1."""
    arch = (1 - sideways.square()).clamp(min=0)
    roof, floor = -0.4 * opening, 0.6 * opening
    return torch.stack([(roof - 8) * arch, roof * arch, floor * arch, (floor + 10) * arch])


def draw(opening=0.0, width=50.0, shift=(0.0, 0.0), inside=CAVITY, moustache=False, skin=PALE["skin"], lip=PALE["lip"]):
    """A crop [3, 64, 96] and its true edges [4, 21, 2]."""
    middle_x, middle_y = 47.5 + shift[0], 31.5 + shift[1]
    x, y = (torch.arange(384) - 1.5) / 4 - middle_x, (torch.arange(256)[:, None] - 1.5) / 4 - middle_y
    top, roof, floor, bottom = true_heights(2 * x / width, opening)
    within = x.abs() < width / 2
    layers = [
        ((y > top - 9) & (y < top - 2) & (x.abs() < 30) & moustache, HAIR),
        ((y > top) & (y < bottom), lip),
        ((y > roof - 0.6) & (y < floor + 0.6) & within, [0.45 * value for value in lip]),
        ((y > roof) & (y < floor), inside),
    ]
    picture = torch.tensor(skin).float().expand(256, 384, 3).clone()
    for where, colour in layers:
        picture[where] = torch.tensor(colour).float()
    crop = F.avg_pool2d(picture.permute(2, 0, 1), 4)
    crop = crop + torch.randn(64, 96, generator=torch.Generator().manual_seed(0))
    sideways = torch.linspace(-1, 1, 21)
    edges = [(middle_x + sideways * width / 2).expand(4, -1), middle_y + true_heights(sideways, opening)]
    return crop.clamp(0, 255), torch.stack(edges, 2)


def mouth_of(crops):
    count = len(crops)
    times, valid = torch.arange(count).double() / 25, torch.ones(count, dtype=torch.bool)
    return Mouth(times, valid, torch.zeros(count, 2, 2), crops, torch.eye(2, 3).expand(count, 2, 3))


def drawn(*frames):
    """A `Mouth` and its true `Lips`, from `draw`'s arguments for each frame."""
    crops, edges = zip(*(draw(**frame) for frame in frames), strict=True)
    return mouth_of(torch.stack(crops)), Lips.from_edges(torch.stack(edges))
