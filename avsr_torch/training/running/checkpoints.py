"""What an unfinished run keeps, so that the same command can carry on."""

import hashlib
import io
import json
import logging
import shutil
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch

from avsr_torch.training.running import ranks

log = logging.getLogger(__name__)

_OURS = "avsr-"  # the folder may hold a user's own checkpoints too
_CHECKSUM_BYTES = 4


class Checkpoints:
    """A run is a chain of steps, each with one file. Only rank 0 touches them.

    A file's name is a digest of the run's `key` and of all the steps before it, with their content. So nothing is
    found that followed from other settings, other data or another result. With no `key`, nothing is kept.
    """

    def __init__(self, directory: Path, key: str | None) -> None:
        self.directory, self._key, self._checksum, self._told = directory, key, b"", False

    def step(self, *about: Any) -> None:
        """Go on to the next step, which depends on the plain values `about`."""
        if self._key is not None:
            self._key = hashlib.sha256(json.dumps([self._key, self._checksum.hex(), about]).encode()).hexdigest()
            self._checksum = b""

    def load(self) -> Any:
        """What this step saved last, or None."""
        return None if self._key is None else ranks.first(self._read)

    def save(self, state: Any) -> None:
        """`state` holds only tensors and plain containers."""
        if self._key is not None:
            ranks.first(lambda: self._write(state))

    def clear(self) -> None:
        """Remove what this run and any before it kept."""
        ranks.first(lambda: self._remove("*"))

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """An empty folder that the ranks share. One that a killed run left behind goes first."""

        def fresh() -> Path:
            self._remove("features-*")
            return self.directory / f"{_OURS}features-{uuid.uuid4().hex}"

        folder = ranks.first(fresh)
        try:
            yield folder
            ranks.gathered(None)  # until nobody reads it any more
        finally:
            if ranks.rank() == 0:
                self._remove(folder.name.removeprefix(_OURS))

    @property
    def _path(self) -> Path:
        return self.directory / f"{_OURS}{self._key}.ckpt"

    def _read(self) -> Any:
        try:
            data = self._path.read_bytes()
        except FileNotFoundError:
            return None
        data, checksum = data[:-_CHECKSUM_BYTES], data[-_CHECKSUM_BYTES:]
        if checksum != self._checksum_of(data):
            log.warning("%s: is damaged, so its work is done again", self._path)
            return None
        if not self._told:
            log.info("Carrying on from %s", self.directory)
        self._checksum, self._told = checksum, True
        return torch.load(io.BytesIO(data), "cpu", weights_only=True)

    def _write(self, state: Any) -> None:
        torch.save(state, buffer := io.BytesIO())
        self._checksum = self._checksum_of(buffer.getvalue())
        partial = self.directory / f"{_OURS}{uuid.uuid4().hex}.partial"
        try:
            with writing(self.directory):
                partial.write_bytes(buffer.getvalue() + self._checksum)
                partial.replace(self._path)
        finally:
            with suppress(OSError):
                partial.unlink()

    def _checksum_of(self, data: bytes) -> bytes:
        """torch.load checks no tensor's bytes, and a power cut can leave a renamed file with the wrong ones."""
        return zlib.crc32(data, zlib.crc32(self._path.name.encode())).to_bytes(_CHECKSUM_BYTES)

    def _remove(self, pattern: str) -> None:
        for path in self.directory.glob(_OURS + pattern):
            if path.is_dir():
                shutil.rmtree(path, ignore_errors=True)
            else:
                path.unlink(missing_ok=True)
        with suppress(OSError):  # unless it is empty
            self.directory.rmdir()


@contextmanager
def writing(directory: Path) -> Iterator[None]:
    """Makes `directory`, and names it in the error of a write that fails. That of a full disk names no file."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        advice = "put that right, and run the same command to carry on"
        raise OSError(f"{directory}: can't write there: {error.strerror or error}; {advice}") from None
