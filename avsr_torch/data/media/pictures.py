"""From decoded video frames to upright pictures on a recording's clock."""

import math
from collections.abc import Iterator

import av
import numpy as np
from av.video.reformatter import VideoReformatter
from torch import Tensor

from avsr_torch.data.frames import Orientation, Planes, rgb_picture
from avsr_torch.data.media.container import Tracks
from avsr_torch.data.media.sound import MAX_GAP
from avsr_torch.errors import InputError

_ROUNDING = 1e-6  # seconds


class VideoTimeline:
    """Selects the frames from `start` to `end` seconds, and gives them increasing times, counted from `start`."""

    def __init__(self, tracks: Tracks, start: float = 0.0, end: float = math.inf) -> None:
        self._tracks, self._start, self._end = tracks, start, end
        self._display: _Display | None = None
        self._previous = -math.inf
        self.is_over = False

    def add(self, time: float | None, frame: av.VideoFrame) -> Iterator[tuple[float, Tensor | Planes]]:
        """The frame's time and picture, if it is to be shown."""
        if time is None:
            time = max(self._previous + self._tracks.frame_period, 0.0)
        self.is_over |= time >= self._end - _ROUNDING
        if self.is_over or time <= self._previous:
            return
        if time - max(self._previous, self._start) > MAX_GAP:
            cause = f"its timestamps leave a gap in the video, above the limit of {MAX_GAP} s"
            raise InputError(f"{self._tracks.path}: {cause}")
        self._previous = time
        self._display = self._display or _Display(frame, self._tracks.pixel_aspect)
        self.is_over = self._tracks.is_photograph  # Phones append depth maps and previews to a JPEG.
        if time >= self._start - _ROUNDING:
            yield max(time - self._start, 0.0), self._display.picture(frame)


class _Display:
    """Shows every frame of a stream as a player shows the first: at one size, upright, with square pixels."""

    def __init__(self, first: av.VideoFrame, pixel_aspect: float) -> None:
        self._width, self._height = first.width, first.height
        if pixel_aspect != 1:
            self._width = 2 * max(round(first.width * pixel_aspect / 2), 1)
        self._orientation = Orientation()
        if (matrix := first.side_data.get("DISPLAYMATRIX")) is not None:
            # A stored (x, y) is displayed at (a x + c y, b x + d y). Unlike `rotation`, this covers mirrored pictures.
            a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
            transposed = abs(b) > abs(a)
            down, across = (b, c) if transposed else (d, a)
            self._orientation = Orientation(transposed, -1 if down < 0 else 1, -1 if across < 0 else 1)
        self._planar = "420" in first.format.name and self._width % 2 == self._height % 2 == 0
        self._format = "rgb24" if not self._planar else "yuvj420p" if first.format.name == "yuvj420p" else "yuv420p"
        self._converter = VideoReformatter()

    def picture(self, frame: av.VideoFrame) -> Tensor | Planes:
        if (frame.width, frame.height, frame.format.name) != (self._width, self._height, self._format):
            frame = self._converter.reformat(frame, self._width, self._height, self._format, threads=1)
        if self._planar:
            return Planes(frame, self._orientation)
        return rgb_picture(frame, self._orientation, self._converter)
