"""Writing pictures and sound to a media file."""

from collections.abc import Iterable
from fractions import Fraction
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import Any

import av
import torch
import torch.nn.functional as F
from av.container import OutputContainer
from av.video.reformatter import VideoReformatter
from torch import Tensor

from avsr_torch.data.frames import Frames
from avsr_torch.errors import InputError

# Suffix: video codec, audio codec.
_CODECS = {
    ".mp4": ("libx264", "aac"),
    ".mov": ("libx264", "aac"),
    ".mkv": ("libx264", "flac"),
    ".webm": ("libvpx", "libopus"),
    ".avi": ("mpeg4", "pcm_s16le"),
    ".mpg": ("mpeg2video", "mp2"),
    ".wav": (None, "pcm_s16le"),
    ".flac": (None, "flac"),
    ".ogg": (None, "libopus"),
    ".mp3": (None, "libmp3lame"),
    ".m4a": (None, "aac"),
}
_QUALITY = {
    "libx264": {"crf": "18", "preset": "veryfast"},
    "libvpx": {"crf": "10", "b": "20M", "deadline": "realtime"},
    "mpeg4": {"qmax": "3"},
    "mpeg2video": {"qmax": "3"},
    "aac": {"aac_coder": "twoloop"},  # the default coder of PyAV 19's FFmpeg can hang on a pure tone
}


def write_media(
    path: str | PathLike[str],
    frames: Iterable[Frames] | None = None,
    fps: float = 25,
    sound: Tensor | None = None,
    rate: int = 16000,
) -> None:
    """Write a file whose suffix chooses its format, in constant memory.

    Args:
        frames: shown at a steady `fps` from time 0, whatever their `times`. An odd side is padded by a pixel.
        sound: mono [N] with full scale 1, at `rate` Hz.
    """
    path = Path(path)
    if path.suffix.lower() not in _CODECS:
        raise InputError(f"{path}: can only write {', '.join(_CODECS)}")
    video_codec, audio_codec = _CODECS[path.suffix.lower()]
    pictures = (picture for piece in frames or () for picture in piece.pixels)
    first = next(pictures, None)
    if first is None and sound is None:
        raise InputError(f"{path}: there is neither video nor sound to write")
    if first is not None and video_codec is None:
        raise InputError(f"{path}: a {path.suffix} file can't hold video")
    try:
        # Matroska would otherwise get random identifiers, and seeds follow a file's content.
        with av.open(str(path.absolute()), "w", container_options={"fflags": "+bitexact"}) as media:
            video = _add_video(media, video_codec, first, fps) if first is not None and video_codec else None
            track = None if sound is None else _SoundTrack(media, audio_codec, sound, rate)
            if video is not None and first is not None:
                converter = VideoReformatter()
                for index, picture in enumerate(chain([first], pictures)):
                    media.mux(video.encode(_video_frame(picture, index, converter)))
                    if track:
                        track.write_until(round((index + 1) / fps * rate))
                media.mux(video.encode(None))
            if track:
                track.finish()
    except (av.FFmpegError, OSError) as error:
        raise InputError(f"{path}: can't be written ({error.strerror})") from None


def _add_video(media: OutputContainer, codec: str, picture: Tensor, fps: float) -> Any:
    stream: Any = media.add_stream(codec, Fraction(fps).limit_denominator(1001), _QUALITY[codec])
    encoder = stream.codec_context
    encoder.height, encoder.width = (side + side % 2 for side in picture.shape[1:])
    encoder.pix_fmt, encoder.thread_count = "yuv420p", torch.get_num_threads()
    return stream


def _video_frame(picture: Tensor, index: int, converter: VideoReformatter) -> av.VideoFrame:
    even = F.pad(picture.cpu(), (0, picture.shape[2] % 2, 0, picture.shape[1] % 2))
    rgb = av.VideoFrame.from_ndarray(even.permute(1, 2, 0).contiguous().numpy(), format="rgb24")
    frame = converter.reformat(rgb, format="yuv420p", threads=1)
    frame.pts = index
    return frame


class _SoundTrack:
    """Feeds the sound in step with the pictures, so that the file is interleaved."""

    def __init__(self, media: OutputContainer, codec: str, sound: Tensor, rate: int) -> None:
        allowed = av.Codec(codec, "w").audio_rates
        stored = rate if not allowed or rate in allowed else 48000
        self._stream: Any = media.add_stream(codec, stored, _QUALITY.get(codec), layout="mono")
        self._media, self._rate, self._written = media, rate, 0
        self._samples = sound.detach().float().cpu().contiguous().numpy()

    def write_until(self, end: int) -> None:
        samples = self._samples[self._written : end]
        if len(samples):
            frame = av.AudioFrame.from_ndarray(samples[None], format="flt", layout="mono")
            frame.sample_rate, frame.time_base, frame.pts = self._rate, Fraction(1, self._rate), self._written
            self._media.mux(self._stream.encode(frame))
            self._written += len(samples)

    def finish(self) -> None:
        self.write_until(len(self._samples))
        self._media.mux(self._stream.encode(None))
