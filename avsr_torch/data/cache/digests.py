"""Digests that identify a file or a clip by its content."""

import hashlib
import json
from functools import cache
from pathlib import Path
from typing import Any

from avsr_torch.data.media import Clip
from avsr_torch.errors import InputError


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
    return json_digest([files, [None if seconds is None else float(seconds) for seconds in (clip.start, clip.end)]])


def json_digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
