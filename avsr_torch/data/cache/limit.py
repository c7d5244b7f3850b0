"""Keeps a shared cache within its size, by deleting the least recently used entries that no running job has used.

A job lists the entries that it uses in `jobs/NAME.used`, and holds the lock `jobs/NAME.lock`. The system frees a lock
however its holder ends, so the list of a killed job protects nothing.
"""

import math
import os
import re
import uuid
import weakref
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from filelock import BaseFileLock, FileLock

from avsr_torch.errors import InputError

_DEFAULT_LIMIT_GB = 20
# Eviction goes down to this share of the limit. It lists the whole cache, so a large cache must evict rarely.
_LOW_WATERMARK = 0.9
_LOCK_TIMEOUT = 30  # seconds to wait for another job's eviction
_ENTRY = re.compile(r"([0-9a-f]{2})/\1[0-9a-f]{62}\.safetensors")
# These never stop a job: a read-only cache still serves, and a lost entry is computed again.
_BOOKKEEPING_ERRORS = (OSError, NotImplementedError)  # the second is for a file system without locks
# Global, because a forked worker that garbage-collected its copy of a lock would release its parent's.
_held: dict[Path, BaseFileLock] = {}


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


class SizeLimit:
    """One job's part in limiting `directory` to `limit` bytes.

    The job lasts as long as this object. Its copies in forked or spawned workers add to the same list.
    """

    def __init__(self, directory: Path, limit: float) -> None:
        self._directory, self._limit = directory, limit
        self._list = directory / "jobs" / f"{uuid.uuid4().hex}.used"
        self._listed: set[str] = set()
        self._left = 0  # bytes, after this process last evicted
        with suppress(*_BOOKKEEPING_ERRORS):
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)  # entries hold pictures of people
            self._list.parent.mkdir(exist_ok=True)
            lock = _lock(self._list.with_suffix(".lock"), 0)
            lock.acquire()
            _held[self._list] = lock
            weakref.finalize(self, _end_job, self._list, os.getpid())

    def use(self, entry: Path) -> None:
        """Protect an entry, which need not exist yet, and mark it as the most recently used."""
        if entry.name not in self._listed:
            self._listed.add(entry.name)
            with suppress(OSError), self._list.open("a") as file:
                file.write(f"{entry.name}\n")
        with suppress(OSError):
            os.utime(entry)

    def add(self, size: int) -> None:
        """Count an entry of `size` bytes that was just written, and evict if the cache is then too large."""
        record = self._directory / "jobs" / "bytes"
        with (
            suppress(*_BOOKKEEPING_ERRORS),
            _lock(record.with_suffix(".lock"), _LOCK_TIMEOUT).acquire(poll_interval=0.002),
        ):
            try:
                total = int(record.read_text()) + size
            except (OSError, ValueError):
                total = None
            # If entries in use keep the cache over its limit, let it grow a little before listing it again.
            if total is None or total > max(self._limit, self._left / _LOW_WATERMARK):
                total = self._left = self._evict()
            record.unlink(missing_ok=True)  # it may be another user's
            record.write_text(str(total))

    def _evict(self) -> int:
        """Returns the bytes that are left."""
        entries = sorted(_entries(self._directory))
        total = sum(size for _, size, _ in entries)
        in_use = _in_use(self._list.parent)
        for last_used, size, entry in entries:
            if total <= _LOW_WATERMARK * self._limit:
                break
            with suppress(OSError):
                # A job may have taken it up since the lists were read.
                if entry.name not in in_use and entry.stat().st_mtime_ns == last_used:
                    entry.unlink()
                    total -= size
        return total


def _entries(directory: Path) -> Iterator[tuple[int, int, Path]]:
    """The time of last use, size and path of each entry. Whatever else lies in the folder is not ours."""
    for path in directory.glob("??/*.safetensors"):
        if _ENTRY.fullmatch(f"{path.parent.name}/{path.name}"):
            with suppress(OSError):
                status = path.lstat()
                yield status.st_mtime_ns, status.st_size, path


def _in_use(folder: Path) -> set[str]:
    """The entries on the lists of running jobs. The lists of the others are removed."""
    names: set[str] = set()
    for used in folder.glob(f"{'[0-9a-f]' * 32}.used"):
        if _is_running(used):
            with suppress(FileNotFoundError):  # it has just ended
                names.update(used.read_text(errors="replace").split())
        else:
            _remove_job(used)
    return names


def _is_running(used: Path) -> bool:
    if used in _held:  # on NFS a process is granted a lock that it holds already
        return True
    try:
        with _lock(used.with_suffix(".lock"), 0):
            return False
    except OSError:  # a timeout, or the lock can't be tested
        return True


def _end_job(used: Path, process: int) -> None:
    if os.getpid() == process:  # and not a forked worker
        _held.pop(used).release()
        _remove_job(used)


def _remove_job(used: Path) -> None:
    for path in (used, used.with_suffix(".lock")):
        with suppress(OSError):
            path.unlink()


def _lock(path: Path, timeout: float) -> BaseFileLock:
    """Open to everyone whom the cache's folder admits."""
    return FileLock(path, timeout, mode=0o666, thread_local=False)
