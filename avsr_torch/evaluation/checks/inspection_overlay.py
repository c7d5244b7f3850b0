"""Drawing the tracked points, the mouth region and the contours on a recording's pictures."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from avsr_torch.data.frames import Frames
from avsr_torch.data.media import Recording, write_media
from avsr_torch.evaluation.checks.inspection import Inspection, to_picture
from avsr_torch.features.lips.mouth import CROP

_ZOOM = 3  # of the mouth region
_PANEL = (_ZOOM * CROP.width, _ZOOM * CROP.height)
_HEIGHT, _WIDEST = 2 * _PANEL[1], 4 * _PANEL[1]  # of the whole picture, beside two panels
_TILES, _TILES_ACROSS = 12, 3
_SLOWEST, _FASTEST = 1.0, 60.0  # frames a second
_OUTER, _INNER, _TRACKED = "lime", "yellow", "cyan"


def write_sheet(path: Path, recording: Recording, seen: Inspection) -> None:
    """A contact sheet of up to 12 evenly spaced frames."""
    shown = torch.linspace(0, len(seen.times) - 1, min(_TILES, len(seen.times))).round().long()
    tiles = list(_tiles(recording, seen, shown))
    (width, height), across = tiles[0].size, min(_TILES_ACROSS, len(tiles))
    sheet = Image.new("RGB", (across * width, -(-len(tiles) // across) * height))
    for index, tile in enumerate(tiles):
        sheet.paste(tile, (index % across * width, index // across * height))
    sheet.save(path, compress_level=1)


def write_overlay(path: Path, recording: Recording, seen: Inspection, sound: Tensor | None, rate: int) -> None:
    """A video of two frames or more, at their usual rate. Each keeps its own time, and so its place in `sound`."""
    fps = min(max(1 / seen.times.diff().median().item(), _SLOWEST), _FASTEST)
    ticks = torch.arange(round(seen.times[-1].item() * fps) + 1, dtype=torch.float64)
    shown = (torch.searchsorted(seen.times, (ticks + 0.5) / fps) - 1).clamp(min=0)
    pictures = (torch.from_numpy(np.array(tile)).permute(2, 0, 1) for tile in _tiles(recording, seen, shown))
    frames = (Frames(picture[None], torch.zeros(1)) for picture in pictures)
    write_media(path, frames, fps, sound, rate)


def _tiles(recording: Recording, seen: Inspection, shown: Tensor) -> Iterator[Image.Image]:
    """The drawn frames whose indices are `shown`, which never fall."""
    repeats = torch.bincount(shown).tolist()
    frames = (piece[index : index + 1] for piece in recording.frames() for index in range(len(piece)))
    for index, (count, frame) in enumerate(zip(repeats, frames, strict=False)):
        if count:
            picture = Image.fromarray(frame.pixels[0].permute(1, 2, 0).contiguous().numpy())
            yield from [_tile(picture, Inspection(*(field[index] for field in seen)))] * count


def _tile(picture: Image.Image, frame: Inspection) -> Image.Image:
    """The picture, and beside it the mouth region with and without its contours."""
    scale = min(_HEIGHT / picture.height, _WIDEST / picture.width)
    size = (max(round(scale * picture.width), 1), max(round(scale * picture.height), 1))
    tile = Image.new("RGB", (size[0] + _PANEL[0], _HEIGHT))
    tile.paste(picture.resize(size, Image.Resampling.BILINEAR, reducing_gap=2))
    draw = ImageDraw.Draw(tile)
    if frame.valid:
        # Pillow's filters put (0, 0) at a pixel's corner, and its pens at a pixel's centre.
        region = torch.tensor([[0, 0], [0, CROP.height], [CROP.width, CROP.height], [CROP.width, 0]]) - 0.5
        region = to_picture(region, frame.to_frame)
        panel = picture.transform(
            _PANEL, Image.Transform.QUAD, (region + 0.5).flatten().tolist(), Image.Resampling.BILINEAR
        )
        for top in (0, _PANEL[1]):
            tile.paste(panel, (size[0], top))
        for contour, colour in ((frame.inner, _INNER), (frame.outer, _OUTER)):
            in_crop = torch.linalg.solve(frame.to_frame[:, :2], (contour - frame.to_frame[:, 2]).T).T
            draw.polygon((_enlarged(in_crop, _ZOOM) + torch.tensor([size[0], 0])).flatten().tolist(), outline=colour)
            draw.polygon(_enlarged(contour, scale).flatten().tolist(), outline=colour)
        draw.polygon(_enlarged(region, scale).flatten().tolist(), outline=_TRACKED)
        for eye in _enlarged(frame.eyes, scale).tolist():
            draw.circle(eye, 3, fill=_TRACKED)
    label = f"{frame.times.item():.2f} s" + ("" if frame.valid else ", no face")
    draw.text((6, 4), label, "white", ImageFont.load_default(16), stroke_width=1, stroke_fill="black")
    return tile


def _enlarged(points: Tensor, scale: float) -> Tensor:
    return ((points + 0.5) * scale - 0.5).round()
