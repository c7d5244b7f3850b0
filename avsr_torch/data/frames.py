"""Pieces of video. Decoded pictures stay in the decoder's planes, and only what is asked for is converted."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import av
import numpy as np
import torch
import torch.nn.functional as F
from av.video.reformatter import ColorRange, VideoReformatter
from torch import Tensor

from avsr_torch.errors import InputError

MAX_PICTURE_PIXELS = 2**27  # four times 8K video, and above a photograph of 108 megapixels
_PIECE_FRAMES, _PIECE_PIXELS = 25, 2**24

# Red's and blue's shares of luma, by H.273 matrix number. Untagged video is BT.601, as it is to FFmpeg.
_BT601 = (0.299, 0.114)
_LUMA_SHARES = {1: (0.2126, 0.0722), 7: (0.212, 0.087), 9: (0.2627, 0.0593)}


class Box(NamedTuple):
    """A rectangle of pixels, without its right and bottom edges."""

    left: int
    top: int
    right: int
    bottom: int


class Orientation(NamedTuple):
    """How a stored picture is displayed: transposed or not, then read forwards (1) or backwards (-1) on each axis."""

    transposed: bool = False
    down: int = 1
    across: int = 1

    def apply(self, stored: np.ndarray) -> np.ndarray:
        """A view of `stored` [H, W, ...] as it is displayed."""
        return (stored.swapaxes(0, 1) if self.transposed else stored)[:: self.down, :: self.across]


class Planes:
    """A decoded 8-bit 4:2:0 picture of even size. `yuv` are upright views of its three planes."""

    def __init__(self, frame: av.VideoFrame, orientation: Orientation) -> None:
        self.frame, self.orientation = frame, orientation
        self.yuv = [
            orientation.apply(np.ndarray((p.height, p.width), np.uint8, memoryview(p), strides=(p.line_size, 1)))
            for p in frame.planes
        ]
        self.shape = (3, *self.yuv[0].shape)

    def to_rgb(self) -> tuple[np.ndarray, np.ndarray]:
        """The matrix [3, 3] and offset [3, 1] that take YUV to RGB in 0..255."""
        red, blue = _LUMA_SHARES.get(self.frame.colorspace, _BT601)
        full_range = self.frame.color_range == ColorRange.JPEG or self.frame.format.name == "yuvj420p"
        black, y, c = (0.0, 1.0, 1.0) if full_range else (16.0, 255 / 219, 255 / 224)
        u, v, green = 2 * c * (1 - blue), 2 * c * (1 - red), 1 - red - blue
        matrix = np.array([[y, 0, v], [y, -u * blue / green, -v * red / green], [y, u, 0]])
        return matrix, -matrix @ [[black], [128], [128]]


def rgb_picture(frame: av.VideoFrame, orientation: Orientation, converter: VideoReformatter) -> Tensor:
    """A decoded picture of any format as upright uint8 RGB [3, H, W]."""
    stored = converter.reformat(frame, format="rgb24", threads=1).to_ndarray()
    return torch.from_numpy(np.ascontiguousarray(orientation.apply(stored))).permute(2, 0, 1)


class Frames:
    """Consecutive pictures of one size.

    Args:
        pixels: uint8 RGB, [T, 3, H, W].
        times: when each picture is shown, in seconds, [T].
    """

    _pictures: Sequence[Tensor | Planes]

    def __init__(self, pixels: Tensor, times: Tensor) -> None:
        if pixels.dtype != torch.uint8 or pixels.ndim != 4 or pixels.shape[1] != 3:
            raise ValueError(f"pixels must be uint8 [T, 3, H, W], got {pixels.dtype} {list(pixels.shape)}")
        self.times = torch.as_tensor(times, dtype=torch.float64, device="cpu")
        if self.times.shape != pixels.shape[:1]:
            raise ValueError(
                f"{len(pixels)} pictures need times of shape [{len(pixels)}], got {list(self.times.shape)}"
            )
        self._pictures = pixels.unbind()
        self.__dict__["pixels"] = pixels

    @classmethod
    def gather(cls, pictures: Iterable[tuple[float, Tensor | Planes]]) -> Frames:
        """Collect (time, picture) pairs, without copying or converting the pictures."""
        pairs = list(pictures)
        frames = cls.__new__(cls)
        frames.times = torch.tensor([time for time, _ in pairs], dtype=torch.float64)
        frames._pictures = [picture for _, picture in pairs]
        return frames

    def timed(self) -> Iterator[tuple[float, Tensor | Planes]]:
        """The (time, picture) pairs that `gather` takes."""
        return zip(self.times.tolist(), self._pictures, strict=True)

    def __len__(self) -> int:
        return len(self._pictures)

    def __getitem__(self, which: slice | list[int]) -> Frames:
        pairs = list(self.timed())
        return Frames.gather(pairs[which] if isinstance(which, slice) else [pairs[index] for index in which])

    @cached_property
    def size(self) -> tuple[int, int]:
        """Height and width."""
        _, height, width = self._pictures[0].shape
        return height, width

    @cached_property
    def pixels(self) -> Tensor:
        """uint8 RGB, [T, 3, H, W]."""
        converter = VideoReformatter()
        return torch.stack(
            [p if isinstance(p, Tensor) else rgb_picture(p.frame, p.orientation, converter) for p in self._pictures]
        )

    def step_near(self, reduction: float) -> int:
        """The `step` for `window` that is nearest to `reduction`: 1 or even, as chroma has half the resolution."""
        return 1 if reduction < 1.5 else max(2 * min(int(reduction / 2 + 0.5), min(self.size) // 2), 1)

    def window(self, box: Box, step: int, device: torch.device, *, grey: bool = False) -> Tensor:
        """A part of every picture, as float RGB [T, 3, h, w] or grey [T, 1, h, w] in 0..255.

        Each value is the mean of `step` x `step` pixels (see `step_near`). `box` lies inside the picture, and its
        left and top are even.
        """
        left, top, right, bottom = box
        planes = [picture for picture in self._pictures if isinstance(picture, Planes)]
        if len(planes) < len(self):
            tensors = self.pixels if planes else [p for p in self._pictures if isinstance(p, Tensor)]
            rgb = _reduce(torch.stack([picture[:, top:bottom, left:right] for picture in tensors]).to(device), step)
            red, blue = _BT601
            return _mix(rgb.new_tensor([[red, 1 - red - blue, blue]]), rgb.new_zeros(1, 1), rgb) if grey else rgb

        def stacked(index: int, rows: slice, columns: slice) -> Tensor:
            parts = np.array([picture.yuv[index][rows, columns] for picture in planes])
            return torch.from_numpy(parts)[:, None].to(device)

        matrix, offset = planes[0].to_rgb()
        luma = _reduce(stacked(0, slice(top, bottom), slice(left, right)), step)
        if grey:
            return luma.mul_(matrix[0, 0].item()).add_((offset[0, 0] + 128 * matrix[0, 2]).item())
        rows, columns = slice(top // 2, (bottom + 1) // 2), slice(left // 2, (right + 1) // 2)
        chroma = torch.cat([stacked(1, rows, columns), stacked(2, rows, columns)], 1)
        chroma = _reduce(chroma, step // 2) if step > 1 else F.interpolate(chroma.float(), None, 2, "bilinear")
        yuv = torch.cat([luma, chroma[..., : luma.shape[2], : luma.shape[3]]], 1)
        return _mix(yuv.new_tensor(matrix), yuv.new_tensor(offset), yuv).clamp_(0, 255)


def check_picture_size(height: int, width: int, name: object) -> None:
    if height * width > MAX_PICTURE_PIXELS:
        raise InputError(
            f"{name}: its picture of {width} x {height} is above the limit of {MAX_PICTURE_PIXELS:,} pixels"
        )


def piece_length(area: int) -> int:
    """How many pictures of `area` pixels are handled at once."""
    return min(max(_PIECE_PIXELS // area, 1), _PIECE_FRAMES)


def regroup(pictures: Iterable[tuple[float, Tensor | Planes]], length: int) -> Iterator[Frames]:
    """Cut (time, picture) pairs into pieces of `length`, and a shorter last one."""
    remaining = iter(pictures)
    while piece := Frames.gather(islice(remaining, length)):
        yield piece


def _reduce(pictures: Tensor, step: int) -> Tensor:
    """The mean of each `step` x `step` square, as floats."""
    if step == 1:
        return pictures.float()
    # Whole rows are added first, as integers where they are such: several times as fast as `avg_pool2d`.
    height, width = (side // step for side in pictures.shape[2:])
    squares = pictures[..., : height * step, : width * step].unflatten(2, (height, step))
    rows = squares[:, :, :, 0].to(torch.int16 if pictures.dtype == torch.uint8 and step <= 128 else torch.float32)
    for row in range(1, step):
        rows = rows + squares[:, :, :, row]
    return (rows.float().reshape(-1, step) @ torch.full((step,), step**-2, device=rows.device)).view(
        *rows.shape[:3], width
    )


def _mix(matrix: Tensor, offset: Tensor, pictures: Tensor) -> Tensor:
    mixed = torch.baddbmm(offset, matrix.expand(len(pictures), -1, -1), pictures.flatten(2))
    return mixed.unflatten(2, pictures.shape[2:])
