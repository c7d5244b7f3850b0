"""A source's measurements of a clip, through the cache, with any corruption applied to the media first."""

import copy
import hashlib
import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor
from torchaudio.functional import resample

import avsr_torch
from avsr_torch.data.arrays import ArrayRecording
from avsr_torch.data.cache import FeatureCache, content_digest
from avsr_torch.data.media import Clip, Frames, Recording
from avsr_torch.errors import InputError
from avsr_torch.features.signal import Signal
from avsr_torch.recognition.components import describe

_MOST_SHARED = 2**25  # pixels of one clip that are kept decoded: 13 s of 360 x 288 video
# The modules of `data` that shape no cached measurement.
_NOT_MEASURING = ("cache", "download", "folders", "grid", "live", "manifest", "synthetic", "tensors")


@dataclass
class Decoded:
    """One clip's video, decoded once for all the corruptions of it. Empty until then, and for a long clip."""

    pieces: list[Frames] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


class CorruptedRecording(Recording):
    """A recording with `corruptions` applied in order. What is random in them follows from `seed` and its content."""

    def __init__(self, clip: Clip, corruptions: Sequence[Any], seed: int, decoded: Decoded | None = None) -> None:
        super().__init__(clip)
        self._corruptions, self._seed, self._decoded = corruptions, seed, decoded

    def sound(self, rate: int) -> Tensor:
        if self.sample_rate is None or not _of_medium(self._corruptions, "audio"):
            return super().sound(rate)
        # At the file's own rate, so that an SNR means the same whatever the features' bandwidth.
        sound = super().sound(self.sample_rate)
        if len(sound) == 0:
            return sound
        for corruption, generator in self._each("audio"):
            sound = corruption(sound, self.sample_rate, generator)
        return resample(sound, self.sample_rate, rate, 16, rolloff=0.97, resampling_method="sinc_interp_kaiser", beta=9)

    def frames(self) -> Iterator[Frames]:
        pieces = super().frames() if self._decoded is None else self._shared(self._decoded)
        for corruption, generator in self._each("video"):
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
            kept = [*kept, piece] if pixels <= _MOST_SHARED else []
            yield piece
        decoded.pieces, decoded.warnings = kept, list(self._video.warnings)

    def _each(self, medium: str) -> Iterator[tuple[Any, torch.Generator]]:
        for index, corruption in enumerate(_of_medium(self._corruptions, medium)):
            digest = hashlib.sha256(f"{self._seed} {medium} {index} {content_digest(self.clip)}".encode()).digest()
            yield corruption, torch.Generator().manual_seed(int.from_bytes(digest[:7]))


class CachedSource:
    """A copy of a stream's source, behind the cache.

    It stays on the CPU even in a job that has a GPU: worker processes can then run it on every core, and an entry is
    the same whichever job wrote it.
    """

    def __init__(self, source: Any, cache: FeatureCache, seed: int = 0) -> None:
        self.source, self._cache, self._seed = copy.deepcopy(source).cpu(), cache, seed
        weights = {name: tensor.contiguous() for name, tensor in self.source.state_dict().items()}
        digest = hashlib.sha256(safetensors.torch.save(weights))
        digest.update(json.dumps([describe(source), _code_digest(source.medium)]).encode())
        self._key = digest.hexdigest()

    def settings(self, corruptions: Sequence[Any]) -> list[Any]:
        """All that the measurements depend on, but for the clip."""
        applied = _of_medium(corruptions, self.source.medium)
        return [self._key, [[describe(each), getattr(each, "digest", None), self._seed] for each in applied]]

    def __call__(
        self, clip: Clip, corruptions: Sequence[Any] = (), decoded: Decoded | None = None
    ) -> tuple[Signal, list[str]]:
        """The measurements, and any warnings from decoding."""
        if self.source.medium == "array":  # already on disk
            return self.source(ArrayRecording(clip)), []
        # An entry serves any file with this content, so its warnings hold the place of the file's name.
        names = {"\0path": str(clip.path), "\0audio": str(clip.audio)}

        @torch.no_grad()
        def measure() -> dict[str, Tensor]:
            recording = CorruptedRecording(clip, corruptions, self._seed, decoded)
            signal, text = self.source(recording), "\n".join(recording.warnings)
            if not signal.values.isfinite().all():  # which would spoil the statistics of the whole corpus
                raise InputError(f"{clip.path}: is damaged: its {self.source.medium} features are not finite numbers")
            for mark, name in names.items():
                text = text.replace(f"{name}: ", f"{mark}: ")
            return {**signal._asdict(), "warnings": torch.tensor([ord(letter) for letter in text], dtype=torch.int32)}

        entry = self._cache.fetch(clip, self.settings(corruptions), measure)
        text = "".join(map(chr, entry.pop("warnings").tolist()))
        for mark, name in names.items():
            text = text.replace(mark, name)
        return Signal(**entry), text.splitlines()


def _of_medium(corruptions: Sequence[Any], medium: str) -> list[Any]:
    return [corruption for corruption in corruptions if corruption.stream == medium]


@cache
def _code_digest(medium: str) -> str:
    """Covers the code that shapes measurements, so that an upgrade never reads what an older version cached."""
    root = Path(avsr_torch.__file__).parent
    files = [
        *(file for file in (root / "data").glob("*.py") if not file.name.startswith(_NOT_MEASURING)),
        *(root / "features" / ("lips" if medium == "video" else "audio")).glob("*.py"),
        root / "features" / "signal.py",
        Path(__file__),
    ]
    return hashlib.sha256(b"".join(file.read_bytes() for file in sorted(files))).hexdigest()
