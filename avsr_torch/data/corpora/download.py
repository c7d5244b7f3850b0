"""Fetching the GRID corpus. A folder gets its name only once it is whole, and nothing that exists is replaced."""

import logging
import shutil
import stat
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterable
from http.client import HTTPException
from pathlib import Path, PureWindowsPath
from typing import IO
from urllib.request import urlopen

from avsr_torch.errors import InputError

log = logging.getLogger(__name__)

GRID_URL = "https://zenodo.org/records/3625687/files"
GRID_SPEAKERS = tuple(number for number in range(1, 35) if number != 21)  # the record has no video of speaker 21
GRID_CREDIT = (
    "The GRID audio-visual speech corpus is by Cooke, Barker, Cunningham and Shao (2006): "
    "https://zenodo.org/records/3625687\n"
    "Its licence is CC BY 4.0, which asks you to credit them: https://creativecommons.org/licenses/by/4.0/"
)

MAX_BYTES = 4_000_000_000  # of one archive, packed or unpacked
MAX_FILES = 200_000

_CHUNK = 2**18
_TIMEOUT = 60  # seconds without an answer

Progress = Callable[[str, int, int | None], None]
"""Is told an archive's name, the bytes received so far, and its size if the server gave it."""


def download_grid(
    directory: str | Path, speakers: Iterable[int], url: str = GRID_URL, progress: Progress = lambda *_: None
) -> None:
    """Fetch `alignments/` and each speaker's `s<N>/` into `directory`, but for those that are there already."""
    directory, speakers = Path(directory).expanduser(), list(speakers)
    if unknown := [speaker for speaker in speakers if speaker not in GRID_SPEAKERS]:
        raise InputError(f"GRID has videos of speakers 1 to 34 except 21, and none of {unknown}")
    if not url.startswith(("https://", "http://")):
        raise InputError(f"{url}: expected an address that starts with https:// or http://")
    for name in ["alignments", *(f"s{speaker}" for speaker in speakers)]:
        folder = directory / name
        try:
            if folder.is_dir() and any(folder.iterdir()):
                log.info("%s is there already, and is left as it is", folder)
            elif folder.is_symlink() or folder.is_file():
                raise InputError(
                    f"{folder}: is in the way of the folder to be fetched; move it, or choose another place"
                )
            else:
                _fetch_folder(f"{url.rstrip('/')}/{name}.zip", folder, progress)
        except OSError as error:
            raise InputError(f"{folder}: can't be written ({error.strerror})") from None


def _fetch_folder(url: str, folder: Path, progress: Progress) -> None:
    folder.parent.mkdir(parents=True, exist_ok=True)
    # The archive has no name, so even a killed process leaves none of it behind.
    with tempfile.TemporaryFile(dir=folder.parent) as archive:
        _receive(url, archive, progress)
        with tempfile.TemporaryDirectory(prefix=".unfinished-", dir=folder.parent) as scratch:
            try:
                _unpack(url, archive, Path(scratch) / folder.name)
            except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
                raise InputError(f"{url}: not a zip archive that can be read ({error})") from None
            (Path(scratch) / folder.name).rename(folder)  # fails, rather than replace a folder that holds anything


def _receive(url: str, archive: IO[bytes], progress: Progress) -> None:
    advice = "run the command again to go on from this archive"
    try:
        with urlopen(f"{url}?download=1", timeout=_TIMEOUT) as response:
            size = response.length
            while chunk := response.read(_CHUNK):
                if max(size or 0, archive.tell() + len(chunk)) > MAX_BYTES:
                    raise InputError(f"{url}: is larger than the limit of {MAX_BYTES:,} bytes")
                archive.write(chunk)
                progress(url.rpartition("/")[2], archive.tell(), size)
    except InputError:
        raise
    except (OSError, HTTPException, ValueError) as error:
        raise InputError(f"{url}: can't be fetched ({error}); {advice}") from None
    if size is not None and archive.tell() < size:
        raise InputError(f"{url}: the connection ended after {archive.tell():,} of {size:,} bytes; {advice}")


def _unpack(url: str, archive: IO[bytes], folder: Path) -> None:
    """Write the archive's folder of that name. zipfile checks each file's CRC, and stops at its stated size."""
    with zipfile.ZipFile(archive) as zipped:
        members = zipped.infolist()
        if len(members) > MAX_FILES or sum(member.file_size for member in members) > MAX_BYTES:
            raise InputError(f"{url}: unpacks to more than the limit of {MAX_BYTES:,} bytes or {MAX_FILES:,} files")
        for member in members:
            path = PureWindowsPath(member.filename)  # knows both kinds of slash, and drives
            if path.anchor or ".." in path.parts or ":" in member.filename:
                raise InputError(f"{url}: refused, as {member.filename!r} points outside its folder")
            if stat.S_IFMT(member.external_attr >> 16) not in (0, stat.S_IFREG, stat.S_IFDIR):
                raise InputError(f"{url}: refused, as {member.filename!r} is a link or a special file")
            clutter = any(part == "__MACOSX" or part.startswith(".") for part in path.parts)
            if member.is_dir() or clutter or path.parts[:-1][:1] != (folder.name,):
                continue
            target = folder.joinpath(*path.parts[1:])
            target.parent.mkdir(parents=True, exist_ok=True)
            with zipped.open(member) as source, target.open("wb") as file:
                shutil.copyfileobj(source, file)
    if not folder.exists():
        raise InputError(f"{url}: holds no files in a folder named {folder.name}")
