"""A source's measurements of a clip, through the cache, with any corruption applied to the media first."""

import copy
import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from avsr_torch.data.cache import FeatureCache
from avsr_torch.data.cache.code_digest import code_digest
from avsr_torch.data.media import Clip
from avsr_torch.data.media.arrays import ArrayRecording
from avsr_torch.errors import InputError
from avsr_torch.features.signal import Signal
from avsr_torch.recognition.components import describe
from avsr_torch.recognition.corrupted import CorruptedRecording, Decoded, of_medium

# The code that reads every clip, and this file, which lays out the entries. Its own imports are not followed, as they
# reach the engine, which shapes no measurement.
_COMMON_CODE = code_digest(CorruptedRecording), hashlib.sha256(Path(__file__).read_bytes()).hexdigest()


class CachedSource:
    """A copy of a stream's source, behind the cache.

    It stays on the CPU even in a job that has a GPU: worker processes can then run it on every core, and an entry is
    the same whichever job wrote it.
    """

    def __init__(self, source: Any, cache: FeatureCache, seed: int = 0) -> None:
        self.source, self._cache, self._seed = copy.deepcopy(source).cpu(), cache, seed
        weights = {name: tensor.contiguous() for name, tensor in self.source.state_dict().items()}
        digest = hashlib.sha256(safetensors.torch.save(weights))
        digest.update(json.dumps([describe(source), code_digest(self.source), _COMMON_CODE]).encode())
        self._key = digest.hexdigest()
        self._code: dict[Any, str] = {}  # of each corruption, which is too slow to read for every clip

    def settings(self, corruptions: Sequence[Any]) -> list[Any]:
        """All that the measurements depend on, but for the clip."""
        return [self._key, [self._corruption(each) for each in of_medium(corruptions, self.source.medium)]]

    def _corruption(self, corruption: Any) -> list[Any]:
        if corruption not in self._code:
            self._code[corruption] = code_digest(corruption)
        return [describe(corruption), getattr(corruption, "digest", None), self._code[corruption], self._seed]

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
