"""Sound and frames that are in memory already, in the shapes and types that other libraries give them."""

import math
from collections.abc import Iterator, Sequence
from numbers import Real
from pathlib import Path
from typing import Any

import av
import numpy as np
import torch
from torch import Tensor

from avsr_torch.data.frames import Frames, check_picture_size, piece_length
from avsr_torch.data.media.recording import Clip, Recording
from avsr_torch.data.media.sound import HIGHEST_RATE, LOWEST_RATE, MonoResampler
from avsr_torch.errors import InputError

Values = Tensor | np.ndarray | Sequence[Any]

_MOST_CHANNELS = 32
_COLOURS = (1, 3, 4)  # grey, RGB, RGBA
_SAMPLE_FORMATS = {"uint8": "u8", "int16": "s16", "int32": "s32", "float32": "flt"}


class SoundChunks:
    """Turns consecutive chunks at `sample_rate` into the mono samples at `rate` that a file of them would give.

    A chunk is `[N]`, `[channels, N]` or `[N, channels]`, of floats with full scale 1 or of 8, 16 or 32-bit integers.
    """

    def __init__(self, sample_rate: float | None, rate: int) -> None:
        self.sample_rate = round(_rate("sound", "sample_rate", sample_rate, LOWEST_RATE, HIGHEST_RATE))
        self._mono = MonoResampler("the array", rate)
        self._form: tuple[int, str] | None = None

    def add(self, chunk: Values) -> Tensor:
        """Float32 `[N]`. Resampling holds back about a millisecond."""
        samples = _samples(chunk, self._form[0] if self._form else None)
        if len(samples):
            form = samples.shape[1], samples.dtype.name
            self._form = self._form or form
            if form != self._form:
                raise InputError(f"the channels and type of the sound changed from {self._form} to {form}")
            packed = np.ascontiguousarray(samples).reshape(1, -1)
            frame = av.AudioFrame.from_ndarray(packed, _SAMPLE_FORMATS[form[1]], f"{form[0]} channels")
            frame.sample_rate = self.sample_rate
            self._mono.add(frame)
        return self._mono.take()

    def finish(self) -> Tensor:
        """What was held back."""
        self._mono.add(None)
        return self._mono.take()


class VideoChunks:
    """Turns consecutive chunks of pictures into `Frames`, timed at `fps` unless they come with times.

    A chunk is `[T, H, W, C]` or `[T, C, H, W]`, a list of pictures, or one picture. Pictures are RGB, RGBA or grey,
    from 0 to 255, or as floats from 0 to 1.
    """

    def __init__(self, fps: float | None) -> None:
        self.fps = None if fps is None else _rate("video", "fps", fps, 1, 1000)
        self._count, self._last = 0, -math.inf
        self._size: tuple[int, int] | None = None

    def add(self, chunk: Values | Frames, times: Values | float | None = None) -> Frames:
        if isinstance(chunk, Frames):
            frames = chunk
        else:
            pixels = _pixels(_pictures(chunk))
            if times is None:
                times = (self._count + np.arange(len(pixels))) / _rate("video", "fps", self.fps, 1, 1000)
            seconds = torch.tensor(_array(times, "times").reshape(-1), dtype=torch.float64)
            if len(seconds) != len(pixels):
                raise InputError(f"{len(pixels)} pictures came with {len(seconds)} times")
            frames = Frames(pixels, seconds)
        if len(frames):
            steps = frames.times.diff(prepend=frames.times.new_tensor([self._last]))
            if not (steps > 0).all() or not 0 <= frames.times[0] <= frames.times[-1] < math.inf:
                raise InputError(f"pictures need times in seconds that rise from 0 up, got {frames.times[:5].tolist()}")
            if frames.size != (size := self._size or frames.size):
                raise InputError(f"the height and width of the pictures changed from {size} to {frames.size}")
            self._count, self._last, self._size = self._count + len(frames), float(frames.times[-1]), size
        return frames


class TensorRecording(Recording):
    """Sound, frames or both, which start together. `SoundChunks` and `VideoChunks` say what they may look like."""

    is_photograph = False

    def __init__(self, audio: Values | None, sample_rate: float | None, video: Values | None, fps: float | None):
        if audio is None and video is None:
            raise InputError("expected a file's path, audio=... with sample_rate=..., or video=... with fps=...")
        self.clip = Clip(Path("<the arrays>"))
        self.has_audio, self.has_video = audio is not None, video is not None
        self.sample_rate, self.duration = None, 0.0
        if audio is not None:
            self.sample_rate = SoundChunks(sample_rate, 16000).sample_rate
            self._samples = _samples(audio)
            self.duration = len(self._samples) / self.sample_rate
        if video is not None:
            self._fps, self._stack = _rate("video", "fps", fps, 1, 1000), _pictures(video)
            self.duration = max(self.duration, len(self._stack) / self._fps)

    @property
    def warnings(self) -> list[str]:
        return []

    def frames(self) -> Iterator[Frames]:
        if not self.has_video:
            raise InputError(f"{self.clip.path}: has no video")
        chunks, step = VideoChunks(self._fps), piece_length(max(math.prod(self._stack.shape[2:]), 1))
        return (chunks.add(self._stack[first : first + step]) for first in range(0, len(self._stack), step))

    def _sound_pieces(self, rate: int) -> Iterator[Tensor]:
        if self.sample_rate is None:
            raise InputError(f"{self.clip.path}: has no sound")
        chunks = SoundChunks(self.sample_rate, rate)
        for first in range(0, len(self._samples), self.sample_rate):
            yield chunks.add(self._samples[first : first + self.sample_rate])
        yield chunks.finish()


def _rate(medium: str, name: str, value: Any, lowest: int, highest: int) -> float:
    number = value.item() if isinstance(value, Tensor | np.ndarray) and math.prod(value.shape) == 1 else value
    if not isinstance(number, Real) or not lowest <= float(number) <= highest:
        raise InputError(f"{medium} needs {name}=..., from {lowest:,} to {highest:,} a second, got {value!r}")
    return float(number)


def _array(values: Any, what: str) -> np.ndarray:
    if isinstance(values, Tensor):
        return (values.float() if values.dtype == torch.bfloat16 else values).numpy(force=True)
    if isinstance(values, bytes | bytearray):
        raise InputError(f"bytes don't say what {what} they hold: use np.frombuffer(data, TYPE), and give it its shape")
    if isinstance(values, list | tuple) and values and isinstance(values[0], Tensor):
        values = [_array(each, what) for each in values]
    try:
        array = np.asarray(values)
    except ValueError:
        raise InputError(f"the parts of the {what} differ in size") from None
    if array.dtype.kind not in "fiu":
        raise InputError(f"expected the {what} as an array of numbers, got {type(values).__name__} ({array.dtype})")
    return array


def _samples(values: Values, channels: int | None = None) -> np.ndarray:
    """`[N, channels]`, of a type in `_SAMPLE_FORMATS`. Unless `channels` is known, they are the shorter side."""
    array = _array(values, "sound")
    shape = list(array.shape)
    array = array[0] if array.ndim == 3 and len(array) == 1 else array[:, None] if array.ndim == 1 else array
    if array.ndim == 2 and not array.size:
        return np.zeros((0, 1), np.float32)
    if array.ndim == 2 and array.shape[1] != (channels or min(array.shape)) == len(array):
        array = array.T
    if array.ndim != 2 or array.shape[1] > _MOST_CHANNELS:
        raise InputError(f"expected the sound of one recording as [N], [channels, N] or [N, channels], got {shape}")
    if array.dtype.kind == "f":
        return array.astype(np.float32, copy=False)
    if array.dtype.name == "int8":
        return array.astype(np.int16) << 8
    if array.dtype.name not in _SAMPLE_FORMATS:
        raise InputError(f"sound of type {array.dtype} has no known full scale: give int16, or floats from -1 to 1")
    return array.astype(array.dtype.name, copy=False)  # in this machine's byte order


def _pictures(values: Values) -> np.ndarray:
    """A view as `[T, C, H, W]`."""
    array = _array(values, "video")
    shape = list(array.shape)
    if not array.size:
        return np.zeros((0, 3, 2, 2), np.uint8)
    colours_first = shape[:1] == [3] and not isinstance(values, list)
    if array.ndim == 5 and len(array) == 1:
        array = array[0]
    elif array.ndim == 2 or (array.ndim == 3 and (shape[2] in _COLOURS or colours_first)):
        array = array[None]
    if array.ndim == 3:
        array = array[:, None]
    axis = next((axis for axis in (3, 1, 0) if array.ndim == 4 and array.shape[axis] in _COLOURS), None)
    if axis is None or min((array := np.moveaxis(array, axis, 1)).shape[2:]) <= max(_COLOURS):
        raise InputError(f"expected the video of one recording as [T, H, W, 3], [T, 3, H, W] or [T, H, W], got {shape}")
    check_picture_size(array.shape[2], array.shape[3], "the array")
    return array


def _pixels(pictures: np.ndarray) -> Tensor:
    """uint8 RGB, in memory of its own: a camera's library may fill the same buffer again."""
    pictures = pictures[:, :3]
    if pictures.dtype != np.uint8:
        low, high = pictures.min(), pictures.max()
        scale = 255 if pictures.dtype.kind == "f" and high < 2 else 1  # filters overshoot a little
        if not -0.25 * 255 / scale <= low <= high <= 1.25 * 255 / scale:
            raise InputError(f"expected pixels from 0 to 255, or from 0 to 1, got {low:g} to {high:g}")
        pictures = np.rint(pictures.astype(np.float32) * scale).clip(0, 255)
    return torch.from_numpy(pictures.astype(np.uint8, order="C")).expand(-1, 3, -1, -1)
