"""Keeps time for sound and frames that come in pieces of any size, and decides when to search them."""

import math
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from avsr_torch.data.frames import Frames
from avsr_torch.data.media.sound import MAX_GAP
from avsr_torch.errors import InputError
from avsr_torch.features.lips import LipSource
from avsr_torch.features.signal import FRAME_RATE
from avsr_torch.recognition.cutting import LONGEST, Cutter, Event
from avsr_torch.recognition.observations import lacking, streams_for
from avsr_torch.recognition.tape import Tape

if TYPE_CHECKING:
    from avsr_torch.recognition.recognizer import Recognizer

# In frames of the common clock.
LAG = 100  # a medium that is further behind the start of the other's latest piece has stopped
_TICK = 20
_LIVE_WAIT = 40
_FILE_WAIT = 200  # beyond the tracker's block and the look ahead of the features
_SHARE = 20  # a search costs what is pending, so searches are at least this fraction of it apart


class Pacer:
    """Recognises a recording piece by piece. It works at fixed times, so the cuts between pieces don't matter.

    Args:
        media: those of "audio" and "video" that will come.
        live: answer soon, rather than at the least cost. Otherwise a short recording is not searched before its end.
        name: of the recording, for errors.
        skew: seconds by which the order of the pieces may put one medium behind the other.
    """

    def __init__(
        self,
        model: "Recognizer",
        fusion: str | None,
        media: Collection[str],
        live: bool,
        name: object,
        skew: float = 0.0,
    ) -> None:
        if reason := obstacle(model, fusion):
            raise InputError(f"this model can't recognise a stream: {reason}")
        streams = streams_for(model, fusion)
        read = [stream.source.medium for stream in streams.values() if stream.source.medium in media]
        if not read:
            raise lacking(model, fusion, name)
        self.tape = Tape(streams, model.device)
        self.cutter = Cutter(model, model.fusion(fusion), self.tape, _LIVE_WAIT if live else _FILE_WAIT)
        self.now = 0  # the frame up to which the media have been taken in
        self._live, self._device, self._name, self._lag = live, model.device, name, LAG + skew * FRAME_RATE
        self._due = _TICK if live else LONGEST + _TICK
        self._latest = dict.fromkeys(read, (0.0, 0.0))  # each medium's latest piece, from and to
        self._samples = 0
        self._partial: Event | None = None

    def add(self, sound: Tensor | None = None, frames: Frames | None = None, gap: int = 0) -> list[Event]:
        """Take the next mono sound at `tape.rate`, which follows `gap` missing samples, and the next frames."""
        if frames is not None and len(frames) and self.tape.sees:
            times = frames.times * FRAME_RATE
            if (leap := float(times.diff(prepend=times.new_tensor([self.now])).max()) / FRAME_RATE) > MAX_GAP:
                limit = f"above the limit of {MAX_GAP} s; they count from the start of the stream"
                raise InputError(f"{self._name}: the pictures' times leap by {leap:.0f} s, {limit}")
            self.tape.see(frames)
            self._latest["video"] = (float(times[0]), float(times[-1]))
        if sound is not None and len(sound) and (rate := self.tape.rate):
            first = self._samples + gap
            self._samples = first + len(sound)
            self.tape.hear(sound, first)
            self._latest["audio"] = (first * FRAME_RATE / rate, self._samples * FRAME_RATE / rate)
        front = max(first for first, _ in self._latest.values())
        return self._run(min(last for _, last in self._latest.values() if last >= front - self._lag))

    def feed(self, piece: Tensor | Frames) -> list[Event]:
        """Take one of a recording's `pieces`."""
        return self.add(frames=piece) if isinstance(piece, Frames) else self.add(piece)

    def drain(self) -> list[Event]:
        """Take in all that has come, as nothing more will. The last utterance is left for `finish`."""
        events = self._run(max(last for _, last in self._latest.values()))
        with self._working():
            self.tape.track(math.inf, hurry=False)
        return events

    def finish(self) -> list[Event]:
        """The remaining events, of which the last is final."""
        events = self.drain()
        with self._working():
            return events + self._news(self.cutter.advance(max(self.tape.end, self.now), ending=True))

    @contextmanager
    def _working(self) -> Iterator[None]:
        with torch.no_grad(), torch.autocast(self._device.type, enabled=False):
            yield

    def _run(self, until: float) -> list[Event]:
        events: list[Event] = []
        while self.now + _TICK <= until + 1e-2:
            self.now += _TICK if self._live else max(int(min(until, self._due) - self.now) // _TICK, 1) * _TICK
            with self._working():
                self.tape.track(self.now, hurry=self._live)
                if self.now >= self._due:
                    events += self._news(self.cutter.advance(self.now))
                    self._due = self.now + ((self.now - self.cutter.start) // _SHARE if self._live else LONGEST)
        return events

    def _news(self, found: list[Event]) -> list[Event]:
        """`found`, without a partial event whose words have been told. One that came to nothing is taken back."""
        told, self._partial = self._partial, next((event for event in found if not event.final), None)
        if told and not found:
            return [Event(True, told.start, told.end, ())]
        return [] if told and not found[0].final and found[0].text == told.text else found


def media_of(has_audio: bool, has_video: bool) -> list[str]:
    return [medium for medium, present in (("audio", has_audio), ("video", has_video)) if present]


def obstacle(model: "Recognizer", fusion: str | None) -> str | None:
    """Why `model` can only decode whole clips, or None."""
    for name, stream in streams_for(model, fusion).items():
        if stream.source.medium == "array":
            return f"its stream {name!r} reads features that were computed elsewhere"
        if stream.source.medium == "video" and not isinstance(stream.source, LipSource):
            return f"its stream {name!r} reads whole videos, with {type(stream.source).__name__} and not a LipSource"
    return None if model.words.silence_states else "it has no silence model to find the pauses with"
