"""Damage to pictures and to their timing."""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from functools import lru_cache

import torch
from torch import Tensor, nn

from avsr_torch.augment.settings import checked
from avsr_torch.data.frames import Frames, Planes
from avsr_torch.errors import InputError

_MAX_SIGMA = 1000
_BLOCK = 64  # output pixels of one matrix product
_ROUNDING = 1e-6  # seconds
_COVER = 128  # mid grey


class Blur(nn.Module):
    """Gaussian blur, with `sigma` in pixels of the full frame. The kernel ends at 3 sigma, and edges are repeated."""

    stream = "video"

    def __init__(self, sigma: float) -> None:
        super().__init__()
        self.sigma = checked("sigma", sigma, 0, _MAX_SIGMA)

    def forward(self, pieces: Iterable[Frames], generator: torch.Generator) -> Iterator[Frames]:
        for piece in pieces:
            yield Frames(self._blur(piece.pixels), piece.times) if self.sigma else piece

    def _blur(self, pixels: Tensor) -> Tensor:
        # Products with blocks of a band matrix are many times faster than a convolution with a long kernel.
        down, across = (_band_blocks(size, self.sigma, pixels.device) for size in pixels.shape[2:])
        blurred = torch.empty(pixels.shape, dtype=pixels.dtype, device=pixels.device)
        for frame, result in zip(pixels, blurred, strict=True):  # a frame at a time stays in the processor's cache
            frame = frame.to(torch.float32, memory_format=torch.contiguous_format)
            frame = torch.cat([block @ frame[:, read] for read, block in down], 1)
            result.copy_(torch.cat([frame[:, :, read] @ block.T for read, block in across], 2).round_())
        return blurred


class Blotches(nn.Module):
    """Patches of light and shade, about `size` of the picture's height across, drawn anew for each frame."""

    stream = "video"

    def __init__(self, size: float, strength: float) -> None:
        super().__init__()
        self.size, self.strength = size, strength

    def forward(self, pieces: Iterable[Frames], generator: torch.Generator) -> Iterator[Frames]:
        for piece in pieces:
            height, width = piece.size
            coarse = torch.randn(
                len(piece), 1, round(1 / self.size), round(width / height / self.size), generator=generator
            )
            shade = nn.functional.interpolate(self.strength * coarse, piece.size, mode="bilinear").to(torch.int16)
            yield Frames((piece.pixels + shade).clamp_(0, 255).to(torch.uint8), piece.times)


class CoveredMouth(nn.Module):
    """A grey rectangle, with its edges in fractions of the picture. The default hides the mouths of the GRID corpus."""

    stream = "video"

    def __init__(self, left: float = 0.3, top: float = 0.617, right: float = 0.66, bottom: float = 0.92) -> None:
        super().__init__()
        self.left, self.right = checked("left", left, 0, 1), checked("right", right, 0, 1)
        self.top, self.bottom = checked("top", top, 0, 1), checked("bottom", bottom, 0, 1)
        if left >= right or top >= bottom:
            raise InputError(f"a cover needs left < right and top < bottom, got {left}, {right}, {top} and {bottom}")

    def forward(self, pieces: Iterable[Frames], generator: torch.Generator) -> Iterator[Frames]:
        for piece in pieces:
            pixels, (height, width) = piece.pixels.clone(), piece.size
            rows = slice(round(self.top * height), round(self.bottom * height))
            pixels[:, :, rows, round(self.left * width) : round(self.right * width)] = _COVER
            yield Frames(pixels, piece.times)


class DroppedFrames(nn.Module):
    """Each picture but the first is lost with probability `share`. The others keep their times."""

    stream = "video"

    def __init__(self, share: float = 0.5) -> None:
        super().__init__()
        self.share = checked("share", share, 0, 1)

    def forward(self, pieces: Iterable[Frames], generator: torch.Generator) -> Iterator[Frames]:
        for number, piece in enumerate(pieces):
            kept = torch.rand(len(piece), generator=generator) >= self.share
            kept[0] |= number == 0
            if kept.any():
                yield piece[kept.nonzero()[:, 0].tolist()]


class Freeze(nn.Module):
    """The picture that is showing at `start` seconds stays to the end, while the timestamps go on."""

    stream = "video"

    def __init__(self, start: float = 0.0) -> None:
        super().__init__()
        self.start = checked("start", start, 0, 86400)

    def forward(self, pieces: Iterable[Frames], generator: torch.Generator) -> Iterator[Frames]:
        shown = None
        for piece in pieces:
            pairs = []
            for time, picture in piece.timed():
                if shown is None or time <= self.start + _ROUNDING:
                    shown = picture
                pairs.append((time, shown))
            yield Frames.gather(pairs)


class Shift(nn.Module):
    """The picture comes `seconds` after its sound, or before it if negative. What moves out of the clip is lost."""

    stream = "video"

    def __init__(self, seconds: float) -> None:
        super().__init__()
        self.seconds = checked("seconds", seconds, -10, 10)

    def forward(self, pieces: Iterable[Frames], generator: torch.Generator) -> Iterator[Frames]:
        waiting: deque[tuple[float, Tensor | Planes]] = deque()  # until the clip is known to last that long
        for piece in pieces:
            moved = ((time + self.seconds, picture) for time, picture in piece.timed())
            waiting.extend((max(time, 0.0), picture) for time, picture in moved if time >= -_ROUNDING)
            reached = float(piece.times[-1]) + _ROUNDING
            if due := sum(time <= reached for time, _ in waiting):
                yield Frames.gather(waiting.popleft() for _ in range(due))


@lru_cache(maxsize=8)
def _band_blocks(size: int, sigma: float, device: torch.device) -> list[tuple[slice, Tensor]]:
    """The blur along one axis. For each block of output pixels: the pixels that it reads, and weights [out, read]."""
    radius = math.ceil(3 * sigma)
    offsets = torch.arange(-radius, radius + 1)
    kernel = torch.softmax(-0.5 * (offsets.double() / sigma) ** 2, 0).float()
    blocks = []
    for outputs in torch.arange(size).split(_BLOCK):
        read = (outputs[:, None] + offsets).clamp(0, size - 1)
        first, stop = int(read.min()), int(read.max()) + 1
        weights = torch.zeros(len(outputs), stop - first).scatter_add_(1, read - first, kernel.expand(read.shape))
        blocks.append((slice(first, stop), weights.to(device)))
    return blocks
