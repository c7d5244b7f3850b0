"""The cache's entries: safetensors files, keyed by a clip's content and the settings of its features."""

import os
import time
import uuid
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor

from avsr_torch.data.cache.digests import content_digest, json_digest
from avsr_torch.data.cache.limit import SizeLimit
from avsr_torch.data.media import Clip

_CHECKSUM = "__checksum__"
_ABANDONED_AFTER = 24 * 3600  # seconds


class CacheError(OSError):
    """The cache can't be written. Unlike an `InputError`, this is no fault of the clip, so it must not be skipped."""


def default_directory() -> Path:
    """`$AVSR_CACHE`, or else a folder in the user's cache."""
    if chosen := os.environ.get("AVSR_CACHE"):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "avsr-torch"


class FeatureCache:
    """A folder of safetensors files that any number of jobs may share. Deleting any of it is safe.

    Args:
        limit: in bytes. Old entries are evicted to stay within it, except those fetched by a `FeatureCache` that has
            a limit and is still alive, in any process. None evicts nothing, for a folder that the caller removes.
    """

    def __init__(self, directory: str | Path, limit: float | None = None) -> None:
        self.directory = Path(directory).expanduser().absolute()
        self._limit = None if limit is None else SizeLimit(self.directory, limit)

    def fetch(self, clip: Clip, settings: Any, compute: Callable[[], dict[str, Tensor]]) -> dict[str, Tensor]:
        """What `compute` returns, on the CPU. It is called only if no intact entry has this content and these settings.

        `settings` is anything that JSON can hold, and must cover all that the result depends on, the clip aside.
        """
        content = content_digest(clip)
        key = json_digest([content, settings])
        entry = self.directory / key[:2] / f"{key}.safetensors"
        if self._limit:
            self._limit.use(entry)
        tensors = _read(entry)
        if tensors is None:
            # Copies, because safetensors refuses views and tensors that share memory.
            tensors = {
                name: tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
                for name, tensor in sorted(compute().items())
            }
            if content_digest(clip) == content:  # else the file was replaced while it was being decoded
                checksum = torch.tensor(_checksum(entry, tensors))
                self._write(entry, safetensors.torch.save({**tensors, _CHECKSUM: checksum}))
        return tensors

    def _write(self, entry: Path, data: bytes) -> None:
        """Write under another name and rename, so that no reader sees half an entry."""
        partial = self.directory / "partial" / f"{uuid.uuid4().hex}.partial"
        try:
            self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)  # entries hold pictures of people
            partial.parent.mkdir(exist_ok=True)
            entry.parent.mkdir(exist_ok=True)
            _remove_abandoned(partial.parent)
            partial.write_bytes(data)
            partial.replace(entry)
        except OSError as error:
            advice = "make room there, or choose another folder with AVSR_CACHE, cache_dir or output_dir"
            raise CacheError(f"{self.directory}: can't keep features there: {error.strerror}; {advice}") from None
        finally:
            with suppress(OSError):
                partial.unlink()
        if self._limit:
            self._limit.add(len(data))


def _read(entry: Path) -> dict[str, Tensor] | None:
    """The entry's tensors, or None if it is absent or corrupt."""
    try:
        tensors = dict(sorted(safetensors.torch.load(entry.read_bytes()).items()))
        return tensors if tensors.pop(_CHECKSUM).tolist() == _checksum(entry, tensors) else None
    except (OSError, SafetensorError, KeyError):
        return None


def _checksum(entry: Path, tensors: dict[str, Tensor]) -> int:
    """safetensors checks only its header, and a power cut can leave a file of the right length with wrong content."""
    checksum = zlib.crc32(entry.name.encode())
    for name, tensor in tensors.items():
        checksum = zlib.crc32(f"{name} {tensor.dtype} {tuple(tensor.shape)}".encode(), checksum)
        if tensor.numel():
            checksum = zlib.crc32(tensor.reshape(-1).view(torch.uint8).numpy().data, checksum)
    return checksum


def _remove_abandoned(folder: Path) -> None:
    """Remove what jobs that were killed while writing left behind."""
    for partial in folder.glob("*.partial"):
        with suppress(OSError):
            if time.time() - partial.stat().st_mtime > _ABANDONED_AFTER:
                partial.unlink()
