"""Corruptions of what the pictures show."""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

import torch
from torch import Tensor, nn

from avsr_torch.augment.features import OnFeatures, uniform
from avsr_torch.augment.settings import checked
from avsr_torch.data.frames import Frames
from avsr_torch.errors import InputError
from avsr_torch.features.network_stream import NetworkStream
from avsr_torch.features.signal import Signal

_MAX_SIGMA = 1000
_BLOCK = 64  # output pixels of one matrix product
_COVER = 128  # mid grey


class Blur(nn.Module, OnFeatures):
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

    @staticmethod
    def augment_features(values: Tensor, others: Sequence[Signal], stream: NetworkStream, sigma: float) -> Tensor:
        """The blur's sigma is drawn from up to `sigma` times the picture's height."""
        sigma = uniform(0.05, 1) * sigma * stream.shape[0]
        down, across = (
            (-0.5 * ((torch.arange(size)[:, None] - torch.arange(size)) / sigma) ** 2).clamp(min=-30).softmax(1)
            for size in stream.shape
        )
        return _standardised(down @ values.unflatten(1, stream.shape) @ across.T)


class RandomAffine(OnFeatures):
    """Imitates an error of the mouth tracker, so it applies to features only."""

    @staticmethod
    def augment_features(values: Tensor, others: Sequence[Signal], stream: NetworkStream, extent: float) -> Tensor:
        """Moves, scales and turns the picture by up to `extent` of its size."""
        height, width = stream.shape
        zoom, turn, across, down = (uniform(-extent, extent) for _ in range(4))
        affine = [
            [1 + zoom, turn * height / width, 2 * across],
            [-turn * width / height, 1 + zoom, 2 * down],
        ]
        grid = nn.functional.affine_grid(torch.tensor([affine]), [1, 1, height, width], align_corners=False)
        pictures = values.view(1, -1, height, width)
        return _standardised(nn.functional.grid_sample(pictures, grid, "bicubic", "border", align_corners=False)[0])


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


def _standardised(pictures: Tensor) -> Tensor:
    """Flattened, with mean 0 and variance 1 again."""
    return nn.functional.layer_norm(pictures.flatten(1), (pictures[0].numel(),), eps=1e-3)
