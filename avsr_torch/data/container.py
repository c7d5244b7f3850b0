"""One media file: opened safely, probed, and decoded with each frame's time."""

from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import av
import torch
from av.container import InputContainer
from av.stream import Disposition

from avsr_torch.errors import InputError

# Only formats that hold their own data, and no protocol at all: a playlist can't name other files or hosts.
_PHOTOGRAPHS = ("image2", "jpeg_pipe", "png_pipe", "bmp_pipe", "webp_pipe", "tiff_pipe")
_RECORDINGS = (
    "mov,matroska,avi,mpeg,mpegts,mpegvideo,asf,flv,dv,gif,wav,w64,aiff,au,caf,nistsphere,flac,ogg,mp3,aac,amr"
)
_OPTIONS = {"format_whitelist": ",".join([_RECORDINGS, *_PHOTOGRAPHS]), "protocol_whitelist": "none"}

_SMALL_PICTURE = 640 * 360  # pixels, up to which handing frames to threads costs more than it saves
_SEEK_MARGIN = 1.0  # seconds decoded before a clip's start, for codecs that need a run-up
_RESTART, _LEAP = 0.5, 10.0  # seconds backwards and forwards beyond which a timestamp may start a new clock
_LENGTH_TOLERANCE = 0.25  # seconds by which a whole file may fall short of its header

_Timed = Generator[tuple[float | None, Any], None, None]


@contextmanager
def _open(path: Path) -> Iterator[InputContainer]:
    try:
        if not path.is_file():
            raise InputError(f"{path}: {'not a file' if path.exists() else 'no such file'}")
        if not path.stat().st_size:
            raise InputError(f"{path}: the file is empty")
        with (
            path.open("rb") as file,
            av.open(file, "r", container_options=_OPTIONS, metadata_errors="replace") as media,
        ):
            yield media
    except av.FFmpegError as error:
        raise InputError(f"{path}: not a sound, video or picture file that can be read ({error.strerror})") from None
    except OSError as error:
        raise InputError(f"{path}: can't be read ({error.strerror})") from None


def _main_stream(streams: list[Any]) -> Any:
    """The stream marked as the default, or else the first."""
    return max(streams, key=lambda stream: bool(stream.disposition & Disposition.default), default=None)


class MediaFile:
    """What a file's header says, and its decoded frames. Time 0 is the start of its earliest stream.

    Attributes:
        audio, video: the index of the stream to use, or None.
        duration: in seconds.
        warnings: the faults met so far in decoding.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.warnings: list[str] = []
        with _open(path) as media:
            audio = _main_stream([s for s in media.streams.audio if s.codec_context and s.sample_rate and s.channels])
            pictures = [s for s in media.streams.video if not s.disposition & Disposition.attached_pic]
            video = _main_stream([s for s in pictures if s.codec_context and s.width])
            streams = [stream for stream in (audio, video) if stream is not None]
            if not streams:
                raise InputError(f"{path}: holds no sound or picture that can be read")
            self.audio: int | None = audio.index if audio else None
            self.video: int | None = video.index if video else None
            self.sample_rate: int | None = audio.sample_rate if audio else None
            self.frame_period = 1 / float(video.guessed_rate or video.average_rate or 25) if video else 0.0
            self.pixel_aspect = float(video.sample_aspect_ratio or 1) if video else 1.0
            self.picture_area: int = video.width * video.height if video else 0
            self.is_photograph = media.format.name in _PHOTOGRAPHS
            self._is_transport = media.format.name in ("mpeg", "mpegts")
            self._origin = min(
                (float(s.start_time * s.time_base) for s in streams if s.start_time is not None), default=0
            )
            self._stated_duration = self._read_duration(media, streams)
            self.duration = self._stated_duration or max(map(self._end_of, media.demux(streams)), default=0.0)

    def decode(self, index: int, start: float) -> _Timed:
        """Each frame of a stream with its time, if it has one, from some point before `start` seconds."""
        if start > 2 * _SEEK_MARGIN:
            # A file with no index may land late, or refuse to seek. It is then read from its beginning.
            with closing(self._unbroken(self._decode(index, start - _SEEK_MARGIN))) as frames:
                first = next(frames, None)
                if first is not None and first[0] is not None and first[0] <= start:
                    yield from chain([first], frames)
                    return
        yield from self._unbroken(self._decode(index, None))

    def _unbroken(self, frames: _Timed) -> _Timed:
        """Carry on where the timestamps start afresh, as they do in files that were joined end to end."""
        shift, last, length = 0.0, None, 0.0
        with closing(frames):
            for time, frame in frames:
                if time is not None:
                    step = 0.0 if last is None else time + shift - last
                    if step < -_RESTART or (step > _LEAP and (self._is_transport or time > self.duration + _LEAP)):
                        shift += length - step
                    last = time = time + shift
                    length = (
                        frame.samples / frame.sample_rate if isinstance(frame, av.AudioFrame) else self.frame_period
                    )
                yield time, frame

    def _decode(self, index: int, seek: float | None) -> _Timed:
        with _open(self.path) as media:
            stream: Any = media.streams[index]
            if stream.type == "video":
                stream.thread_type = "AUTO"
                stream.thread_count = torch.get_num_threads() if self.picture_area > _SMALL_PICTURE else 1
            if seek is not None:
                try:
                    media.seek(int((seek + self._origin) / stream.time_base), stream=stream)
                except av.FFmpegError:
                    return
            tick, reached, decoded = float(stream.time_base), 0.0, False
            # AVI stores only the order of decoding, so with B-frames its display times are guesses.
            in_decoding_order = media.format.name == "avi" and stream.type == "video"
            stamps: list[int | None] = []
            for packet in self._packets(media, stream):
                if packet is not None:
                    reached = max(reached, self._end_of(packet))
                    if packet.stream_index != index:
                        continue
                    if in_decoding_order:
                        stamps.append(packet.dts)
                try:
                    frames = stream.decode(packet)
                except av.FFmpegError:
                    self._warn("the file is damaged; what could not be decoded is left out")
                    continue
                for frame in frames:
                    stamp = stamps.pop(0) if stamps else frame.pts
                    decoded = True
                    yield None if stamp is None else stamp * tick - self._origin, frame
            if seek is None and not decoded:
                raise InputError(f"{self.path}: none of its {stream.type} can be decoded")
            if decoded and reached < self._stated_duration - _LENGTH_TOLERANCE:
                self._warn(f"truncated: it ends at {reached:.2f} s, and its header says {self._stated_duration:.2f} s")

    def _packets(self, media: InputContainer, stream: Any) -> Iterator[av.Packet | None]:
        """The packets of all streams, as the header's duration covers them all; then None, to drain the decoder."""
        try:
            for packet in media.demux():
                if packet.is_corrupt and packet.stream_index == stream.index:
                    self._warn("the file is truncated or damaged: a packet is incomplete")
                if packet.size:
                    yield packet
        except av.FFmpegError:
            self._warn("the file is truncated or damaged: it can't be read to its end")
        yield None

    def _read_duration(self, media: InputContainer, streams: list[Any]) -> float:
        """The duration that the header gives, or 0."""
        if media.format.name == "avi" and self.video is not None:
            # FFmpeg shortens a truncated AVI's duration to fit, but leaves its count of frames.
            video = streams[-1]
            return max(float(video.frames * video.time_base), (media.duration or 0) / av.time_base)
        if all(stream.duration for stream in streams):
            return max(float(((s.start_time or 0) + s.duration) * s.time_base) for s in streams) - self._origin
        # Matroska measures its duration from time 0, not from its first frame.
        return max((media.duration or 0) / av.time_base - max(self._origin, 0), 0.0)

    def _end_of(self, packet: av.Packet) -> float:
        stamp = packet.dts if packet.pts is None else packet.pts
        if stamp is None or packet.time_base is None:
            return 0.0
        return (stamp + (packet.duration or 0)) * float(packet.time_base) - self._origin

    def _warn(self, fault: str) -> None:
        if not self.warnings:
            self.warnings.append(f"{self.path}: {fault}")
