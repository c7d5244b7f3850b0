"""From decoded audio frames to mono samples on a recording's clock. The samples do not depend on the chunking."""

import math
from collections.abc import Iterator
from pathlib import Path

import av
import numpy as np
import torch
from torch import Tensor

from avsr_torch.errors import InputError

MAX_GAP = 3600  # seconds
LOWEST_RATE, HIGHEST_RATE = 1000, 768_000  # Hz

_LOUDEST = 2.0**32  # times full scale: integers that were saved as floats pass, and no power overflows
_JITTER = 0.04  # seconds: a timestamp further than this from the end of the last frame marks a real gap or overlap
_OPPOSED, _INVERTED = 3.0, 9.0  # the energy of left - right over that of left + right; 1 for unrelated channels


class MonoResampler:
    """Resamples consecutive frames of one format to `rate`, and mixes their channels. `name` is for errors."""

    def __init__(self, name: object, rate: int) -> None:
        self._name, self._resampler = name, av.AudioResampler("flt", rate=rate)
        self._parts: list[np.ndarray] = []
        self._energies, self._half_life, self._until_decay = np.zeros(2), max(rate // 2, 1), 0

    def add(self, frame: av.AudioFrame | None) -> None:
        """None ends the sound, and flushes the last few samples."""
        self._parts += [part.to_ndarray().reshape(part.samples, -1) for part in self._resampler.resample(frame)]

    def take(self) -> Tensor:
        """The samples that are ready and have not been taken, float32 [N]."""
        if not self._parts:
            return torch.zeros(0, dtype=torch.float32)
        channels, self._parts = np.concatenate(self._parts).T, []
        if not np.abs(channels).max(initial=0) <= _LOUDEST:
            raise InputError(f"{self._name}: its sound has samples that are not finite, or far above full scale")
        if len(channels) == 1:
            return torch.from_numpy(channels[0])
        return torch.from_numpy((sum(channels) + self._cancelled(*channels[:2])) / len(channels))

    def _cancelled(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """What the channels' sum loses if one has inverted polarity, estimated over about the last second."""
        difference = left - right
        energies = np.square([left + right, difference], dtype=np.float64)
        for part in np.split(energies, range(self._until_decay, len(left), self._half_life), 1):
            if part.size:
                part[:, 0] += self._energies
                self._until_decay = (self._until_decay - part.shape[1]) % self._half_life
                self._energies = part.cumsum(1, out=part)[:, -1] * (1 if self._until_decay else 0.5)
        alike, opposed = energies
        share = (opposed - _OPPOSED * alike) / ((_INVERTED - _OPPOSED) * alike + 1e-30)
        return difference * share.clip(0, 1).astype(np.float32)


class AudioTimeline:
    """Joins frames into unbroken sound from `start` to `end` seconds, in pieces of `piece` seconds or a frame more.

    Gaps are filled with silence. Of two frames that overlap, the first is kept.
    """

    def __init__(self, path: Path, rate: int, piece: float, start: float = 0.0, end: float = math.inf) -> None:
        self._path, self._rate, self._piece, self._start, self._end = path, rate, piece, start, end
        self._length = round(min((end - start) * rate, 2**60))
        self._mono: MonoResampler | None = None
        self._format: tuple[str, str, int] | None = None
        self._time = self._piece_start = 0.0  # seconds: the end of the last frame, and the start of this piece
        self._position = self._emitted = 0  # samples: where the next ones belong, and how many were yielded

    def is_over(self, time: float | None) -> bool:
        return (self._time if time is None else time) > self._end + _JITTER

    def add(self, time: float | None, frame: av.AudioFrame) -> Iterator[Tensor]:
        time = self._time if time is None else time
        form = frame.format.name, frame.layout.name, frame.sample_rate
        if self._mono is None or form != self._format or abs(time - self._time) > _JITTER:
            if not LOWEST_RATE <= frame.sample_rate <= HIGHEST_RATE:
                limits = f"the limits of {LOWEST_RATE:,} and {HIGHEST_RATE:,} Hz"
                raise InputError(f"{self._path}: its sample rate of {frame.sample_rate:,} Hz is outside {limits}")
            yield from self.finish()
            self._mono, self._format = MonoResampler(self._path, self._rate), form
            self._time = self._piece_start = time
            self._position = round((time - self._start) * self._rate)
        self._mono.add(frame)
        self._time += frame.samples / frame.sample_rate
        if self._time - self._piece_start >= self._piece:
            self._piece_start = self._time
            yield from self._placed(self._mono.take())

    def finish(self) -> Iterator[Tensor]:
        if self._mono is not None:
            self._mono.add(None)
            yield from self._placed(self._mono.take())
            self._mono = None

    def _placed(self, samples: Tensor) -> Iterator[Tensor]:
        first, self._position = self._position, self._position + len(samples)
        if first - self._emitted > MAX_GAP * self._rate:
            raise InputError(f"{self._path}: its timestamps leave a gap in the sound, above the limit of {MAX_GAP} s")
        while (gap := min(first - self._emitted, self._length - self._emitted, self._rate)) > 0:
            self._emitted += gap
            yield samples.new_zeros(gap)
        if first < self._length and len(kept := samples[self._emitted - first :][: self._length - self._emitted]):
            self._emitted += len(kept)
            yield kept
