"""Features on disk, found again by the content of the recording and the settings that shaped them."""

import hashlib
import json
import math
import os
import time
import uuid
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor

from avsr_torch.data.cache_limit import SizeLimit
from avsr_torch.data.media import Clip
from avsr_torch.errors import InputError

_CHECKSUM = "__checksum__"
_ABANDONED_AFTER = 24 * 3600  # seconds
_DEFAULT_LIMIT_GB = 20


class CacheError(OSError):
    """The cache can't be written. Unlike an `InputError`, this is no fault of the clip, so it must not be skipped."""


def default_directory() -> Path:
    """`$AVSR_CACHE`, or else a folder in the user's cache."""
    if chosen := os.environ.get("AVSR_CACHE"):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "avsr-torch"


def size_limit(gigabytes: Any = None) -> float:
    """In bytes: the setting `cache_limit_gb`, or else `$AVSR_CACHE_LIMIT_GB`, or else the default."""
    name = "cache_limit_gb"
    if gigabytes is None:
        name = "AVSR_CACHE_LIMIT_GB"
        gigabytes = os.environ.get(name) or _DEFAULT_LIMIT_GB
    try:
        limit = float(str(gigabytes)) * 1e9
    except ValueError:
        limit = math.nan
    if not limit > 0:
        raise InputError(f"{name} must be a number of gigabytes above 0, or inf for no limit, got {gigabytes!r}")
    return limit


def file_digest(path: str | Path) -> str:
    """The SHA-256 of a file, in hex. A process reads each file once, unless it changes."""
    try:
        status = Path(path).stat()
        # The change time catches a copy that keeps the size and restores the modification time.
        return _hash_file(str(path), (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    except OSError as error:
        raise InputError(f"{path}: can't read the file: {error.strerror}") from None


@cache
def _hash_file(path: str, version: tuple[int, ...]) -> str:
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def content_digest(clip: Clip) -> str:
    """A SHA-256, in hex, of the clip's files and its start and end. It does not depend on where the files lie."""
    files = [None if path is None else file_digest(path) for path in (clip.path, clip.audio)]
    files += [f"{array.stream} {array.rate} {file_digest(array.path)}" for array in clip.arrays]
    return _digest([files, [None if seconds is None else float(seconds) for seconds in (clip.start, clip.end)]])


class FeatureCache:
    """A folder of safetensors files that any number of jobs may share. Deleting any of it is safe.

    Args:
        limit: in bytes. To keep to it, old entries are evicted, but none that was fetched through a cache with a
            limit, in any process, while that object lives. None is for a folder of the caller's own, which it removes.
    """

    def __init__(self, directory: str | Path, limit: float | None = None) -> None:
        self.directory = Path(directory).expanduser().absolute()
        self._limit = None if limit is None else SizeLimit(self.directory, limit)

    def fetch(self, clip: Clip, settings: Any, compute: Callable[[], dict[str, Tensor]]) -> dict[str, Tensor]:
        """What `compute` returns, on the CPU. It is called only if no sound entry has this content and these settings.

        `settings` is anything that JSON can hold, and must cover all that the result depends on, the clip aside.
        """
        content = content_digest(clip)
        key = _digest([content, settings])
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
    """The entry's tensors, or None if it is absent or damaged."""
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


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
