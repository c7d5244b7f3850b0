"""A recording that is still arriving, through a pipe or any other stream that can be read only once."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace
from typing import IO, Self

import av
from torch import Tensor

from avsr_torch.data.frames import Frames
from avsr_torch.data.media.container import Tracks, open_media
from avsr_torch.data.media.pictures import VideoTimeline
from avsr_torch.data.media.recording import Clip
from avsr_torch.data.media.sound import AudioTimeline
from avsr_torch.errors import InputError

# By default FFmpeg probes seconds of a stream before it yields a frame.
_SHORT_PROBE = {"analyzeduration": "500000", "max_probe_packets": "4"}


class LiveRecording:
    """Reads Matroska, NUT, MPEG-TS, WAV and the like from `file`, as a `Recording` would from a file on disk.

    It waits for the header when it is made. Use it in a `with` block, which leaves `file` open.

    Raises:
        InputError: the stream holds no media.
    """

    def __init__(self, file: IO[bytes], name: str = "standard input") -> None:
        self.clip = Clip(Path(name))
        # `read` would wait for a full buffer, which is a second of sound.
        arriving = SimpleNamespace(read=getattr(file, "read1", file.read))
        with ExitStack() as stack:
            self._media = stack.enter_context(open_media(arriving, self.clip.path, **_SHORT_PROBE))
            self._tracks = tracks = Tracks(self._media, self.clip.path)
            self._stack = stack.pop_all()
        self.has_audio, self.has_video = tracks.audio is not None, tracks.video is not None
        self.is_photograph, self.sample_rate, self.warnings = tracks.is_photograph, tracks.sample_rate, tracks.warnings
        # Seconds by which one medium may come before the other: a fragment of MP4 has all its pictures, then its sound.
        self.skew = 12.0 if "mov" in self._media.format.name else 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.__exit__(*exception)  # type: ignore[arg-type]

    def pieces(self, rate: int | None, video: bool = True) -> Iterator[Tensor | Frames]:
        """Like `Recording.pieces`, with each picture and each packet of sound as soon as it has arrived."""
        tracks, decoded = self._tracks, False
        wanted = [index for index, on in ((tracks.audio, rate), (tracks.video, video)) if on and index is not None]
        sound, pictures = AudioTimeline(tracks.path, rate or 1, 0), VideoTimeline(tracks)
        if tracks.video is not None and (codec := self._media.streams[tracks.video].codec_context):
            # Frame threading would add a frame of latency for each thread.
            codec.thread_count = 1
        for time, frame in tracks.frames(self._media, wanted):
            decoded = True
            if isinstance(frame, av.AudioFrame):
                yield from sound.add(time, frame)
            else:
                yield from (Frames.gather([picture]) for picture in pictures.add(time, frame))
        yield from sound.finish()
        if wanted and not decoded:
            advice = "an MP4 or MOV file can't be read from a pipe, as its index comes last; use Matroska"
            raise InputError(
                f"{tracks.path}: nothing can be decoded" + f": {advice}" * ("mov" in self._media.format.name)
            )
