"""A source's features of a clip, through the cache, with any corruption applied to the media first."""

import copy
import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

import safetensors.torch
import torch
from torch import Tensor, nn

from avsr_torch.augment.recording import CorruptedRecording, Decoded, of_medium
from avsr_torch.data.cache import FeatureCache
from avsr_torch.data.cache.code_digest import code_digest
from avsr_torch.data.cache.code_files import Owner, owner
from avsr_torch.data.media import Clip
from avsr_torch.data.media.arrays import ArrayRecording
from avsr_torch.errors import InputError
from avsr_torch.features.checks import extract
from avsr_torch.features.protocols import Source
from avsr_torch.features.signal import Signal
from avsr_torch.recognition.components import describe

# The code that reads every clip, and this file, which lays out the entries. Its own imports are not followed, as they
# reach the engine, which shapes no feature.
_COMMON_CODE = code_digest(CorruptedRecording), hashlib.sha256(Path(__file__).read_bytes()).hexdigest()


class CachedSource:
    """A copy of a stream's source, behind the cache.

    It stays on the CPU even in a job that has a GPU: worker processes can then run it on every core, and an entry is
    the same whichever job wrote it.
    """

    def __init__(self, source: Source, cache: FeatureCache, seed: int = 0) -> None:
        module = copy.deepcopy(cast(nn.Module, source)).cpu().eval()
        self.source, self._cache, self._seed = cast(Source, module), cache, seed
        weights = {name: tensor.contiguous() for name, tensor in module.state_dict().items()}
        digest = hashlib.sha256(safetensors.torch.save(weights))
        digest.update(json.dumps([describe(source), code_digest(self.source), _COMMON_CODE]).encode())
        self._key = digest.hexdigest()
        self._code: dict[Any, str] = {}  # of each corruption, which is too slow to read for every clip

    def settings(self, corruptions: Sequence[Any]) -> list[Any]:
        """All that the features depend on, but for the clip."""
        return [self._key, [self._corruption(each) for each in of_medium(corruptions, self.source.medium)]]

    def _corruption(self, corruption: Any) -> list[Any]:
        # Training draws thousands of built-in corruptions, whose code is that of their class.
        is_built_in = owner(type(corruption).__module__) is Owner.AVSR_TORCH and not list(corruption.children())
        key = type(corruption) if is_built_in else corruption
        if key not in self._code:
            self._code[key] = code_digest(corruption)
        return [describe(corruption), getattr(corruption, "digest", None), self._code[key], self._seed]

    def __call__(
        self, clip: Clip, corruptions: Sequence[Any] = (), decoded: Decoded | None = None
    ) -> tuple[Signal, list[str]]:
        """The features, and any warnings from decoding."""
        if self.source.medium == "array":  # already on disk
            return self._extract(ArrayRecording(clip)), []
        # An entry serves any file with this content, so its warnings hold the place of the file's name.
        names = {"\0path": str(clip.path), "\0audio": str(clip.audio)}

        def compute() -> dict[str, Tensor]:
            recording = CorruptedRecording(clip, corruptions, self._seed, decoded)
            signal, text = self._extract(recording), "\n".join(recording.warnings)
            for mark, name in names.items():
                text = text.replace(f"{name}: ", f"{mark}: ")
            return {**signal._asdict(), "warnings": torch.tensor([ord(letter) for letter in text], dtype=torch.int32)}

        entry = self._cache.fetch(clip, self.settings(corruptions), compute)
        text = "".join(map(chr, entry.pop("warnings").tolist()))
        for mark, name in names.items():
            text = text.replace(mark, name)
        return Signal(**entry), text.splitlines()

    @torch.no_grad()
    def _extract(self, recording: Any) -> Signal:
        signal = extract(self.source, recording)
        if not signal.values.isfinite().all():  # which would spoil the statistics of the whole corpus
            fault = f"its {self.source.medium} features are not finite numbers, from {type(self.source).__name__}"
            raise InputError(f"{recording.clip.path}: is damaged: {fault}")
        return Signal(*(each.contiguous() for each in signal))
