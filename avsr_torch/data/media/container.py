"""One media file or stream: opened safely, probed, and decoded with each frame's time."""

import math
from collections import defaultdict, deque
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import av
import torch
from av.container import InputContainer
from av.stream import Disposition

from avsr_torch.data.frames import MAX_PICTURE_PIXELS, check_picture_size
from avsr_torch.errors import InputError

# Only formats that hold their own data, and no protocol at all: a playlist can't name other files or hosts.
_PHOTOGRAPHS = ("image2", "jpeg_pipe", "png_pipe", "bmp_pipe", "webp_pipe", "tiff_pipe")
_PHOTOGRAPH_BRANDS = ("heic", "heix", "mif1", "avif")  # in the container of MP4
_RECORDINGS = (
    "mov,matroska,nut,avi,mpeg,mpegts,mpegvideo,asf,flv,dv,gif,wav,w64,aiff,au,caf,nistsphere,flac,ogg,mp3,aac,amr"
)
_OPTIONS = {"format_whitelist": ",".join([_RECORDINGS, *_PHOTOGRAPHS]), "protocol_whitelist": "none"}
_DECODER_OPTIONS = {"max_pixels": str(MAX_PICTURE_PIXELS)}  # a small file can unpack to gigabytes
# Before PyAV 19, a title that is not UTF-8 stops a file from opening unless this is given.
_ANY_TAGS: dict[str, Any] = {"metadata_errors": "replace"} if hasattr(InputContainer, "metadata_errors") else {}

_SMALL_PICTURE = 640 * 360  # pixels, up to which handing frames to threads costs more than it saves
_SEEK_MARGIN = 1.0  # seconds decoded before a clip's start, for codecs that need pre-roll
_RESTART, _LEAP = 0.5, 10.0  # seconds: a longer jump backwards or forwards may be a reset of the timestamps
_LENGTH_TOLERANCE = 0.25  # seconds by which a whole file may fall short of its header
_UNKNOWN_WAV_SIZE = 0x7FFF0000  # bytes: the least that FFmpeg, SoX, arecord and GStreamer write for "to the end"

_Timed = Generator[tuple[float | None, Any], None, None]


@contextmanager
def open_media(file: Any, path: Path, **options: str) -> Iterator[InputContainer]:
    """Open a binary file object. `path` names it in errors."""
    try:
        with av.open(file, "r", options=_DECODER_OPTIONS, container_options=_OPTIONS | options, **_ANY_TAGS) as media:
            yield media
    except av.FFmpegError as error:
        cause = f"not a sound, video or picture file that can be read ({error.strerror})"
        if path.suffix.lower() in (".mp4", ".mov", ".m4a"):
            cause += "; if recording or copying it was cut short, it lacks its index, which comes last"
        raise InputError(f"{path}: {cause}") from None


@contextmanager
def _open(path: Path) -> Iterator[InputContainer]:
    try:
        if not path.is_file():
            raise InputError(f"{path}: {'not a file' if path.exists() else 'no such file'}")
        if not path.stat().st_size:
            raise InputError(f"{path}: the file is empty")
        with path.open("rb") as file, open_media(file, path) as media:
            yield media
    except OSError as error:
        raise InputError(f"{path}: can't be read ({error.strerror})") from None


def _main_stream(streams: list[Any]) -> Any:
    """The stream marked as the default, or else the first."""
    return max(streams, key=lambda stream: bool(stream.disposition & Disposition.default), default=None)


def _is_tiled(pictures: list[Any]) -> bool:
    """Whether a HEIC's or AVIF's main picture is in tiles: FFmpeg then gives those as streams, and no default one."""
    has_tiles = any(picture.disposition & Disposition.dependent for picture in pictures)
    return has_tiles and not any(picture.disposition & Disposition.default for picture in pictures)


def _wav_states_size(path: Path) -> bool:
    """A program that writes to a pipe can't go back to the header, so it leaves a tiny or a huge size there."""
    with path.open("rb") as file:
        magic, size = file.read(4), int.from_bytes(file.read(4), "little")
    return magic != b"RIFF" or path.stat().st_size <= size + 8 < _UNKNOWN_WAV_SIZE


class Tracks:
    """What the header of a file or stream says, and its decoded frames. Time 0 is the start of its earliest stream.

    Attributes:
        audio, video: the index of the stream to use, or None.
        duration: in seconds; infinite where it is not known.
        warnings: the faults met so far in decoding.
    """

    def __init__(self, media: InputContainer, path: Path) -> None:
        self.path = path
        self.warnings: list[str] = []
        audio = _main_stream(
            [s for s in media.streams.audio if (c := s.codec_context) and c.sample_rate and c.channels]
        )
        pictures = [s for s in media.streams.video if not s.disposition & Disposition.attached_pic]
        video = _main_stream([s for s in pictures if s.codec_context and s.codec_context.width])
        self.is_photograph = (
            media.format.name in _PHOTOGRAPHS or media.metadata.get("major_brand") in _PHOTOGRAPH_BRANDS
        )
        if self.is_photograph and _is_tiled(pictures):
            raise InputError(
                f"{path}: the photograph is stored in tiles, which can't be joined: save it as JPEG or PNG"
            )
        streams = [stream for stream in (audio, video) if stream is not None]
        if not streams:
            limit = f": it is damaged, or above the limit of {MAX_PICTURE_PIXELS:,} pixels" if pictures else ""
            raise InputError(f"{path}: holds no sound or picture that can be read{limit}")
        self.audio: int | None = audio.index if audio else None
        self.video: int | None = video.index if video else None
        self.sample_rate: int | None = audio.codec_context.sample_rate if audio else None
        self.frame_period = 1 / float(video.guessed_rate or video.average_rate or 25) if video else 0.0
        self.pixel_aspect = float(video.sample_aspect_ratio or 1) if video else 1.0
        height, width = (video.codec_context.height, video.codec_context.width) if video else (0, 0)
        self.picture_area: int = height * width
        check_picture_size(height, round(width * max(self.pixel_aspect, 1)), path)
        self.duration = math.inf
        self._is_transport = media.format.name in ("mpeg", "mpegts")
        self._origin = min((float(s.start_time * s.time_base) for s in streams if s.start_time is not None), default=0)
        self._reached = 0.0
        self._states_size = False

    def frames(self, media: InputContainer, indexes: list[int]) -> _Timed:
        """Each frame of those streams with its time, if it has one, in the order of the container."""
        clocks = {index: _Clock(self.frame_period, 0 if self._is_transport else self.duration) for index in indexes}
        streams: dict[int, Any] = {index: media.streams[index] for index in indexes}
        ticks = {index: float(stream.time_base) for index, stream in streams.items()}
        if self.video in streams:
            streams[self.video].codec_context.options = dict(_DECODER_OPTIONS)
        # AVI stores only the order of decoding, so with B-frames its display times are guesses.
        in_decoding_order = self.video if media.format.name == "avi" else None
        stamps: dict[int, deque[int | None]] = defaultdict(deque)
        for index, packet in self._packets(media, indexes):
            if packet is not None and index == in_decoding_order:
                stamps[index].append(packet.dts)
            try:
                frames = streams[index].decode(packet)
            except av.FFmpegError:
                self._warn("the file is damaged; what could not be decoded is left out")
                continue
            for frame in frames:
                stamp = stamps[index].popleft() if stamps[index] else frame.pts
                yield None if stamp is None else clocks[index].place(stamp * ticks[index] - self._origin, frame), frame

    def _packets(self, media: InputContainer, indexes: list[int]) -> Iterator[tuple[int, av.Packet | None]]:
        """The packets of those streams; then None for each, to drain its decoder."""
        # Samples that run to the end of the file, whatever its size, always end in a short packet.
        open_ended = media.format.name in ("wav", "caf") and not self._states_size
        try:
            for packet in media.demux():  # all streams, as the header's duration covers them all
                wanted = packet.stream_index in indexes
                if wanted and packet.is_corrupt and not open_ended:
                    self._warn("the file is truncated or damaged: a packet is incomplete")
                if packet.size:
                    self._reached = max(self._reached, self._end_of(packet))
                    if wanted:
                        yield packet.stream_index, packet
        except av.FFmpegError:
            self._warn("the file is truncated or damaged: it can't be read to its end")
        yield from ((index, None) for index in indexes)

    def _end_of(self, packet: av.Packet) -> float:
        stamp = packet.dts if packet.pts is None else packet.pts
        if stamp is None or packet.time_base is None:
            return 0.0
        return (stamp + (packet.duration or 0)) * float(packet.time_base) - self._origin

    def _warn(self, fault: str) -> None:
        if not self.warnings:
            self.warnings.append(f"{self.path}: {fault}")


class _Clock:
    """Carries on where timestamps start afresh, as they do in files that were joined end to end.

    A leap forwards is a real gap unless it lands well after `horizon` seconds.
    """

    def __init__(self, frame_period: float, horizon: float) -> None:
        self._frame_period, self._horizon = frame_period, horizon
        self._shift = self._length = 0.0
        self._last: float | None = None

    def place(self, time: float, frame: Any) -> float:
        step = 0.0 if self._last is None else time + self._shift - self._last
        if step < -_RESTART or (step > _LEAP and time > self._horizon + _LEAP):
            self._shift += self._length - step
        self._last = time + self._shift
        self._length = frame.samples / frame.sample_rate if isinstance(frame, av.AudioFrame) else self._frame_period
        return self._last


class MediaFile(Tracks):
    """A file, which has a duration, and is opened again for each stream that is read from it."""

    def __init__(self, path: Path) -> None:
        with _open(path) as media:
            super().__init__(media, path)
            streams = [media.streams[index] for index in (self.audio, self.video) if index is not None]
            self._states_size = media.format.name == "wav" and _wav_states_size(path)
            self._stated_duration = self._read_duration(media, streams)
            self.duration = self._stated_duration or max(map(self._end_of, media.demux(*streams)), default=0.0)

    def decode(self, index: int, start: float) -> _Timed:
        """Each frame of a stream with its time, if it has one, from some point before `start` seconds."""
        if start > 2 * _SEEK_MARGIN:
            # A file with no index may land late, or refuse to seek. It is then read from its beginning.
            with closing(self._decode(index, start - _SEEK_MARGIN)) as frames:
                first = next(frames, None)
                if first is not None and first[0] is not None and first[0] <= start:
                    yield from chain([first], frames)
                    return
        yield from self._decode(index, None)

    def _decode(self, index: int, seek: float | None) -> _Timed:
        with _open(self.path) as media:
            stream: Any = media.streams[index]
            if stream.type == "video":
                stream.codec_context.thread_type = "AUTO"
                stream.codec_context.thread_count = torch.get_num_threads() if self.picture_area > _SMALL_PICTURE else 1
            if seek is not None:
                try:
                    media.seek(int((seek + self._origin) / stream.time_base), stream=stream)
                except av.FFmpegError:
                    return
            with closing(self.frames(media, [index])) as frames:
                if (first := next(frames, None)) is None:
                    if seek is None:
                        raise InputError(f"{self.path}: none of its {stream.type} can be decoded")
                    return
                yield from chain([first], frames)
            if self._reached < self._stated_duration - _LENGTH_TOLERANCE:
                stated = f"its header says {self._stated_duration:.2f} s"
                self._warn(f"truncated: it ends at {self._reached:.2f} s, and {stated}")

    def _read_duration(self, media: InputContainer, streams: list[Any]) -> float:
        """The duration that the header gives, or 0."""
        if media.format.name == "avi" and self.video is not None:
            # FFmpeg shortens a truncated AVI's duration to fit, but leaves its count of frames.
            video = streams[-1]
            return max(float(video.frames * video.time_base), (media.duration or 0) / av.time_base)
        if getattr(media, "duration_estimation_method", None) == "bitrate":  # older versions of PyAV don't tell
            return 0.0  # FFmpeg's guess for a file that states none, such as one written to a pipe
        if all(stream.duration for stream in streams):
            return max(float(((s.start_time or 0) + s.duration) * s.time_base) for s in streams) - self._origin
        # Matroska measures its duration from time 0, not from its first frame.
        return max((media.duration or 0) / av.time_base - max(self._origin, 0), 0.0)
