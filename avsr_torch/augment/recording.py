"""A recording whose media are corrupted as they are read."""

import hashlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torchaudio.functional import resample

from avsr_torch.data.cache import content_digest
from avsr_torch.data.media import Clip, Frames, Recording

_MAX_SHARED_PIXELS = 2**25  # of one clip, which are kept decoded: 13 s of 360 x 288 video


@dataclass
class Decoded:
    """One clip's video, decoded once for all the corruptions of it. Empty until then, or if too long to keep."""

    pieces: list[Frames] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


class CorruptedRecording(Recording):
    """A recording with `corruptions` applied in order. What is random in them follows from `seed` and its content."""

    def __init__(self, clip: Clip, corruptions: Sequence[Any], seed: int, decoded: Decoded | None = None) -> None:
        super().__init__(clip)
        self._corruptions, self._seed, self._decoded = corruptions, seed, decoded

    def sound(self, rate: int) -> Tensor:
        if self.sample_rate is None or not of_medium(self._corruptions, "audio"):
            return super().sound(rate)
        # At the file's own rate, so that an SNR means the same whatever the features' bandwidth.
        sound = super().sound(self.sample_rate)
        if len(sound) == 0:
            return sound
        for corruption, generator in self._seeded("audio"):
            sound = corruption(sound, self.sample_rate, generator)
        return resample(sound, self.sample_rate, rate, 16, rolloff=0.97, resampling_method="sinc_interp_kaiser", beta=9)

    def frames(self) -> Iterator[Frames]:
        pieces = super().frames() if self._decoded is None else self._shared(self._decoded)
        for corruption, generator in self._seeded("video"):
            pieces = corruption(pieces, generator)
        return pieces

    def _shared(self, decoded: Decoded) -> Iterator[Frames]:
        if decoded.pieces:
            self._video.warnings += decoded.warnings
            yield from decoded.pieces
            return
        kept: list[Frames] = []
        pixels = 0
        for piece in super().frames():
            pixels += len(piece) * math.prod(piece.size)
            kept = [*kept, piece] if pixels <= _MAX_SHARED_PIXELS else []
            yield piece
        decoded.pieces, decoded.warnings = kept, list(self._video.warnings)

    def _seeded(self, medium: str) -> Iterator[tuple[Any, torch.Generator]]:
        for index, corruption in enumerate(of_medium(self._corruptions, medium)):
            digest = hashlib.sha256(f"{self._seed} {medium} {index} {content_digest(self.clip)}".encode()).digest()
            yield corruption, torch.Generator().manual_seed(int.from_bytes(digest[:7]))


def of_medium(corruptions: Sequence[Any], medium: str) -> list[Any]:
    return [corruption for corruption in corruptions if corruption.stream == medium]
