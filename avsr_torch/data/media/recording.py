"""Recordings: sound and upright pictures on one clock, from any ordinary media file."""

import heapq
import math
from collections.abc import Iterator
from dataclasses import dataclass
from operator import itemgetter
from os import PathLike
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from avsr_torch.data.frames import Frames, Planes, piece_length, regroup
from avsr_torch.data.media.container import MediaFile
from avsr_torch.data.media.pictures import VideoTimeline
from avsr_torch.data.media.sound import AudioTimeline
from avsr_torch.errors import InputError

_SOUND_PIECE = 1.0  # seconds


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
        self.is_photograph = self._video.is_photograph and not self.has_audio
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
        """Mono sound at `rate` Hz, float32 [N] with full scale 1. A late start or a gap is silence."""
        return torch.cat([torch.zeros(0, dtype=torch.float32), *self._sound_pieces(rate)])

    def frames(self) -> Iterator[Frames]:
        """The video in pieces of bounded size: upright, with square pixels and rising times."""
        if self._video.video is None:
            raise InputError(f"{self._video.path}: has no video")
        return regroup(self._pictures(self._video.video), piece_length(self._video.picture_area))

    def pieces(self, rate: int | None, video: bool = True) -> Iterator[Tensor | Frames]:
        """What `sound(rate)` and `frames()` give, in the order of time and in constant memory.

        A medium that the recording lacks gives nothing. Nor does the sound if `rate` is None.
        """
        sound = _with_start(self._sound_pieces(rate), rate) if rate and self.has_audio else ()
        frames = ((float(piece.times[0]), piece) for piece in (self.frames() if video and self.has_video else ()))
        return (piece for _, piece in heapq.merge(sound, frames, key=itemgetter(0)))

    def _sound_pieces(self, rate: int) -> Iterator[Tensor]:
        if self._audio.audio is None:
            raise InputError(f"{self._audio.path}: has no sound")
        timeline = AudioTimeline(self._audio.path, rate, _SOUND_PIECE, self._start, self._end)
        for time, frame in self._audio.decode(self._audio.audio, self._start):
            if timeline.is_over(time):
                break
            yield from timeline.add(time, frame)
        yield from timeline.finish()

    def _pictures(self, stream: int) -> Iterator[tuple[float, Tensor | Planes]]:
        timeline = VideoTimeline(self._video, self._start, self._end)
        for time, frame in self._video.decode(stream, self._start):
            yield from timeline.add(time, frame)
            if timeline.is_over:
                break


def _with_start(pieces: Iterator[Tensor], rate: int) -> Iterator[tuple[float, Tensor | Frames]]:
    samples = 0
    for piece in pieces:
        yield samples / rate, piece
        samples += len(piece)
