"""Recordings: sound and upright pictures on one clock, from any ordinary media file."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import av
import numpy as np
import torch
from av.video.reformatter import VideoReformatter
from torch import Tensor

from avsr_torch.data.container import MediaFile
from avsr_torch.data.encoding import write_media
from avsr_torch.data.frames import Frames, Orientation, Planes, regroup, rgb_picture
from avsr_torch.errors import InputError

__all__ = ["Clip", "FeatureArray", "Frames", "Recording", "write_media"]

_PIECE_FRAMES = 25
_PIECE_PIXELS = 2**24
_SOUND_JITTER = 0.04  # seconds: a timestamp further than this from where the sound has got to is a real gap or overlap
_ROUNDING = 1e-6  # seconds


@dataclass(frozen=True)
class FeatureArray:
    """A stream's features, computed elsewhere at `rate` frames a second: a `.npy` file, or else `values`."""

    stream: str
    path: Path
    rate: float | None = None
    values: np.ndarray | None = None


@dataclass(frozen=True)
class Clip:
    """A media file, or its part from `start` to `end` seconds. `audio` is a sound file that replaces its sound.

    A clip that has only `arrays` takes the path of the first.
    """

    path: Path
    start: float | None = None
    end: float | None = None
    audio: Path | None = None
    arrays: tuple[FeatureArray, ...] = ()

    @property
    def has_media(self) -> bool:
        return not self.arrays or self.path != self.arrays[0].path


class Recording:
    """A clip's sound and pictures, decoded on demand. Time 0 is the clip's start, for both.

    A photograph is a video of one frame. Cover art is no video.

    Attributes:
        duration: in seconds, by the header.
        sample_rate: the file's own, or None without sound.

    Raises:
        InputError: the file is missing or holds no media, or the clip lies outside it.
    """

    def __init__(self, clip: Clip | str | PathLike[str]) -> None:
        self.clip = clip = clip if isinstance(clip, Clip) else Clip(Path(clip))
        self._video = MediaFile(Path(clip.path))
        self._audio = self._video if clip.audio is None else MediaFile(Path(clip.audio))
        self.has_audio = self._audio.audio is not None
        self.has_video = self._video.video is not None
        self.sample_rate = self._audio.sample_rate
        if clip.audio is not None and not self.has_audio:
            raise InputError(f"{clip.audio}: has no sound")
        self._start, self._end = clip.start or 0.0, math.inf if clip.end is None else clip.end
        length = max(self._audio.duration, self._video.duration)
        if not 0 <= self._start < self._end:
            raise InputError(f"{clip.path}: a clip can't run from {self._start:g} s to {self._end:g} s")
        if self._start and self._start >= length:
            raise InputError(f"{clip.path}: the clip starts at {self._start:g} s, but the file lasts {length:.2f} s")
        self.duration = min(self._end, length) - self._start

    @property
    def warnings(self) -> list[str]:
        """Faults that did not stop decoding, each naming its file. Complete once sound and frames have been read."""
        return list(dict.fromkeys(self._video.warnings + self._audio.warnings))

    def sound(self, rate: int) -> Tensor:
        """The mean of the channels at `rate` Hz, float32 [N] with full scale 1. A late start or a gap is silence."""
        runs = [(round((time - self._start) * rate), samples) for time, samples in self._sound_runs(rate)]
        length = max((first + len(samples) for first, samples in runs), default=0)
        if self._end < math.inf:
            length = min(length, round((self._end - self._start) * rate))
        sound = np.zeros(max(length, 0), np.float32)
        for first, samples in runs:
            kept = samples[max(-first, 0) : max(length - first, 0)]
            sound[max(first, 0) :][: len(kept)] = kept
        if not np.isfinite(sound).all():
            raise InputError(f"{self._audio.path}: its sound has samples that are not finite numbers")
        return torch.from_numpy(sound)

    def frames(self) -> Iterator[Frames]:
        """The video in pieces of bounded size: upright, with square pixels and rising times."""
        if self._video.video is None:
            raise InputError(f"{self._video.path}: has no video")
        length = min(max(_PIECE_PIXELS // self._video.picture_area, 1), _PIECE_FRAMES)
        return regroup(self._pictures(self._video.video), length)

    def _sound_runs(self, rate: int) -> Iterator[tuple[float, np.ndarray]]:
        """Each stretch of unbroken sound in one format, with the time of its first sample."""
        if self._audio.audio is None:
            raise InputError(f"{self._audio.path}: has no sound")
        run: _SoundRun | None = None
        for time, frame in self._audio.decode(self._audio.audio, self._start):
            if time is None:
                time = run.end if run else 0.0
            if time > self._end + _SOUND_JITTER:
                break
            if run is None or not run.continues_with(time, frame):
                if run:
                    yield run.start, run.finish()
                run = _SoundRun(time, frame, rate)
            run.add(frame)
        if run:
            yield run.start, run.finish()

    def _pictures(self, stream: int) -> Iterator[tuple[float, Tensor | Planes]]:
        display: _Display | None = None
        previous = -math.inf
        for time, frame in self._video.decode(stream, self._start):
            if time is None:
                time = max(previous + self._video.frame_period, 0.0)
            if time >= self._end - _ROUNDING:
                break
            if time <= previous:
                continue
            previous = time
            display = display or _Display(frame, self._video.pixel_aspect)
            if time >= self._start - _ROUNDING:
                yield max(time - self._start, 0.0), display.picture(frame)
            if self._video.is_photograph:
                break  # Phones append depth maps and previews to a JPEG.


class _SoundRun:
    """Resamples consecutive audio frames of one format to mono."""

    def __init__(self, start: float, frame: av.AudioFrame, rate: int) -> None:
        self.start = self.end = start
        self._format = self._format_of(frame)
        self._resampler = av.AudioResampler("flt", rate=rate)
        self._parts = [np.zeros(0, np.float32)]

    @staticmethod
    def _format_of(frame: av.AudioFrame) -> tuple[str, str, int]:
        return frame.format.name, frame.layout.name, frame.sample_rate

    def continues_with(self, time: float, frame: av.AudioFrame) -> bool:
        return abs(time - self.end) <= _SOUND_JITTER and self._format_of(frame) == self._format

    def add(self, frame: av.AudioFrame) -> None:
        self.end += frame.samples / frame.sample_rate
        self._resample(frame)

    def finish(self) -> np.ndarray:
        self._resample(None)
        return np.concatenate(self._parts)

    def _resample(self, frame: av.AudioFrame | None) -> None:
        for part in self._resampler.resample(frame):
            self._parts.append(part.to_ndarray().reshape(part.samples, -1).mean(1))


class _Display:
    """Shows every frame of a stream as a player shows the first: at one size, upright, with square pixels."""

    def __init__(self, first: av.VideoFrame, pixel_aspect: float) -> None:
        self._width, self._height = first.width, first.height
        if pixel_aspect != 1:
            self._width = 2 * round(first.width * pixel_aspect / 2)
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
