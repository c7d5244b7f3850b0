"""Where an unfinished run keeps Lightning's checkpoints, so that the same command can carry on."""

import hashlib
import json
import logging
import shutil
import uuid
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from avsr_torch.training.running import ranks

log = logging.getLogger(__name__)

_OURS = "avsr-"  # the folder may hold a user's own checkpoints too


class Checkpoints:
    """A run is a chain of fits, each with one file.

    A file's name is a digest of the run's `key` and of all the fits up to its own. So nothing is found that followed
    from other settings or other data. With no `key`, nothing is kept.
    """

    def __init__(self, directory: Path, key: str | None) -> None:
        self.directory, self._key, self._told = directory, key, False

    def next(self, *about: Any) -> Path | None:
        """The file of the next fit. It and all later ones depend on the plain values `about`."""
        if self._key is None:
            return None
        self._key = hashlib.sha256(json.dumps([self._key, about]).encode()).hexdigest()
        return self.directory / f"{_OURS}{self._key}.ckpt"

    def is_sound(self, path: Path) -> bool:
        """Whether the file is there, and whole. `torch.load` does not check the checksums that `torch.save` writes."""
        if not path.exists():
            return False
        with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
            if archive.testzip() is None:
                if not self._told:
                    log.info("Carrying on from %s", self.directory)
                self._told = True
                return True
        log.warning("%s: is damaged, so its work is done again", path)
        return False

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

    def _remove(self, pattern: str) -> None:
        for path in self.directory.glob(_OURS + pattern):
            if path.is_dir():
                shutil.rmtree(path, ignore_errors=True)
            else:
                path.unlink(missing_ok=True)
        with suppress(OSError):  # unless it is empty
            self.directory.rmdir()
