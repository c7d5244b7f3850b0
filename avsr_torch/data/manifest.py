"""Manifests: tables of recordings and their transcripts, as spreadsheets save them."""

import csv
import io
import math
import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from avsr_torch.data.media import Clip, FeatureArray
from avsr_torch.errors import InputError
from avsr_torch.language.text import split_words

MAX_FILE_BYTES = 100_000_000
MAX_HEADER_LINE = 100

_COLUMNS = ("path", "text", "speaker", "start", "end", "audio")
_SECONDS = re.compile(r"\+?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?")
_THOUSANDS = re.compile(r"[1-9][0-9]{0,2},[0-9]{3}")
_GROUPED = re.compile(r"[1-9][0-9]{0,2}([., '])[0-9]{3}(?:\1[0-9]{3})*(?!\1)[.,][0-9]+")  # such as 1,200.5
_ARRAY = re.compile(r"(.+?)\s*@\s*([0-9]+(?:[.,][0-9]+)?)")  # a stream's name and its frames a second
_SLOWEST_ARRAY, _FASTEST_ARRAY = 0.1, 100_000
_ARRAY_ADVICE = "features go in a column named STREAM@RATE, such as lips@25"
_MISSING_SHOWN = 10

_Row = dict[str, str]  # a cell for each of _COLUMNS, and for each column of the file


@dataclass(frozen=True)
class Utterance:
    """A clip and what is said in it. `origin` is where it is listed, such as "train.csv, line 12"."""

    clip: Clip
    text: str
    speaker: str | None
    origin: str


def read_manifest(path: str | Path) -> list[Utterance]:
    """Read a CSV file with columns `path` and `text`, and optionally `speaker`, `start`, `end` and `audio`.

    A column named `STREAM@RATE` lists `.npy` files of features at that frame rate, beside `path` or in its place.
    Files are looked for relative to the manifest. If any is missing, the error lists them before anything is decoded.
    """
    path = Path(path)
    lines = io.StringIO(_read_text(path), newline=None).readlines()
    header_index, delimiter = _find_header(lines, path)
    rows = dict(_rows(lines, header_index, delimiter, path))
    if not rows:
        raise InputError(f"{path}: the manifest lists no recordings")
    decimal_mark = _decimal_mark(rows, delimiter)
    files = _find_files(rows, path)
    utterances = []
    for origin, row in rows.items():
        start, end = (_seconds(row, column, decimal_mark, origin) for column in ("start", "end"))
        if end is not None and end <= (start or 0):
            raise InputError(f"{origin}: the end, {end:g} s, is not after the start, {start or 0:g} s")
        arrays = tuple(
            FeatureArray(stream, files[row[column]], rate) for column, stream, rate in _arrays(row) if row[column]
        )
        media = row["path"] or row["audio"]
        clip = Clip(files[media] if media else arrays[0].path, start, end, files.get(row["audio"]), arrays)
        utterances.append(Utterance(clip, " ".join(row["text"].split()), row["speaker"] or None, origin))
    return utterances


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
        if len(data) > MAX_FILE_BYTES:
            raise InputError(f"{path}: the manifest is larger than the limit of {MAX_FILE_BYTES:,} bytes")
        return data.decode("utf-8-sig")
    except OSError as error:
        raise InputError(f"{path}: can't read the manifest: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: this is not UTF-8 text: save the manifest as 'CSV UTF-8'") from None


def _names(cells: list[str]) -> list[str]:
    # Files that were joined end to end have a byte-order mark before each header.
    names = [cell.strip('\ufeff"').strip() for cell in cells]
    return [name if _ARRAY.fullmatch(name) else name.lower() for name in names]


def _arrays(names: Iterable[str]) -> list[tuple[str, str, float]]:
    """Each column of features, with its stream and frame rate."""
    matches = filter(None, map(_ARRAY.fullmatch, names))
    return [(match[0], match[1], float(match[2].replace(",", "."))) for match in matches]


def _find_header(lines: list[str], path: Path) -> tuple[int, str]:
    """The index of the line that names the columns, and the delimiter that it uses."""
    for index, line in enumerate(lines[:MAX_HEADER_LINE]):
        for delimiter in ",;\t|":
            names = _names([cell.strip() for cell in line.split(delimiter)])
            if "text" in names and ("path" in names or _arrays(names)):
                return index, delimiter
    first = next((line.strip() for line in lines if line.strip()), "")
    found = f"it begins with {first[:60]!r}" if first else "it is empty"
    found += f"; {_ARRAY_ADVICE}" * any(".npy" in line for line in lines[:MAX_HEADER_LINE])
    raise InputError(f"{path}: the manifest needs a header line with the columns 'path' and 'text', but {found}")


def _records(lines: list[str], first: int, delimiter: str, path: Path) -> Iterator[tuple[str, list[str]]]:
    """Each record's origin and cells, from the line with index `first` on."""
    reader = csv.reader(islice(lines, first, None), delimiter=delimiter, skipinitialspace=True, strict=True)
    while True:
        origin = f"{path}, line {first + reader.line_num + 1}"
        try:
            cells = next(reader, None)
        except csv.Error as error:
            advice = 'a cell that opens with " must end with one, and those inside it are doubled'
            raise InputError(f"{origin}: can't split this row into cells ({error}): {advice}") from None
        if cells is None:
            return
        yield origin, [cell.strip() for cell in cells]


def _rows(lines: list[str], header_index: int, delimiter: str, path: Path) -> Iterator[tuple[str, _Row]]:
    records = _records(lines, header_index, delimiter, path)
    origin, cells = next(records)
    names = _names(cells)
    for column in _COLUMNS:
        if names.count(column) > 1:
            raise InputError(f"{origin}: two columns are named {column!r}")
    arrays = _arrays(names)
    for column, stream, rate in arrays:
        if sum(stream == other for _, other, _ in arrays) > 1:
            raise InputError(f"{origin}: two columns hold the stream {stream!r}")
        if not _SLOWEST_ARRAY <= rate <= _FASTEST_ARRAY:
            raise InputError(f"{origin}: {column!r} needs {_SLOWEST_ARRAY} to {_FASTEST_ARRAY:,} frames a second")
    filled = [(origin, cells) for origin, cells in records if any(cells) and _names(cells) != names]
    shortest = min((len(cells) for _, cells in filled), default=0)
    for origin, cells in filled:
        # An empty cell too many is harmless only if every row has it: else a stray delimiter has shifted the cells.
        if any(cells[len(names) :]) or len(cells) > max(len(names), shortest):
            advice = f"put quotes around a cell that contains {delimiter!r}"
            raise InputError(f"{origin}: this row has {len(cells)} cells and the header {len(names)}: {advice}")
        row = dict.fromkeys([*_COLUMNS, *names], "") | dict(zip(names, cells, strict=False))
        if not (first := row["path"] or next(filter(None, (row[column] for column, _, _ in arrays)), "")):
            raise InputError(f"{origin}: the path is empty" + ", and so are the features" * bool(arrays))
        if row["path"].lower().endswith(".npy") or row["audio"].lower().endswith(".npy"):
            raise InputError(f"{origin}: 'path' and 'audio' name media files; {_ARRAY_ADVICE}")
        if not split_words(row["text"]):
            raise InputError(f"{origin}: the text of {first!r} has no words")
        yield origin, row | {column: _plain_number(row[column]) for column in ("start", "end")}


def _plain_number(cell: str) -> str:
    """The cell in ordinary digits, and without its thousands separators where a decimal mark shows which they are."""
    cell = unicodedata.normalize("NFKC", cell)
    grouped = _GROUPED.fullmatch(cell)
    return cell.replace(grouped[1], "") if grouped else cell


def _decimal_mark(rows: dict[str, _Row], delimiter: str) -> str:
    """The decimal mark of all the manifest's times."""
    with_comma = [(origin, row[key]) for origin, row in rows.items() for key in ("start", "end") if "," in row[key]]
    if not with_comma:
        return "."
    # Spreadsheets put semicolons between cells where the comma is the decimal mark.
    if delimiter != ";" and all(_THOUSANDS.fullmatch(cell) for _, cell in with_comma):
        origin, cell = with_comma[0]
        readings = f"{cell.replace(',', '.')} or {cell.replace(',', '')}"
        raise InputError(f"{origin}: the time {cell!r} could mean {readings} seconds: write it as one of those")
    return ","


def _seconds(row: _Row, column: str, decimal_mark: str, origin: str) -> float | None:
    cell = row[column]
    if not cell:
        return None
    if decimal_mark == "," and "." in cell:
        raise InputError(f"{origin}: the {column} is {cell!r}, but the times also use commas: use one decimal mark")
    number = cell.replace(decimal_mark, ".")
    if not _SECONDS.fullmatch(number) or math.isinf(float(number)):
        raise InputError(f"{origin}: the {column} is {cell!r}: it must be seconds from 0 up, such as 12.5, or empty")
    return float(number)


def _find_files(rows: dict[str, _Row], manifest: Path) -> dict[str, Path]:
    """The file that each cell of `path`, `audio` and the features names."""
    folder = manifest.absolute().parent
    files: dict[str, Path] = {}
    missing: dict[str, str] = {}
    for origin, row in rows.items():
        for cell in (row["path"], row["audio"], *(row[column] for column, _, _ in _arrays(row))):
            if cell and cell not in files and cell not in missing:
                if file := _find_file(folder, cell):
                    files[cell] = file
                else:
                    missing[cell] = f"{origin}: there is no file {cell!r}"
    if missing:
        report = list(islice(missing.values(), _MISSING_SHOWN))
        if len(missing) > _MISSING_SHOWN:
            report.append(f"and {len(missing) - _MISSING_SHOWN:,} more files are missing")
        raise InputError("\n".join([*report, f"Paths name local files, relative to {folder}"]))
    return files


def _find_file(folder: Path, cell: str) -> Path | None:
    # Windows divides folders with backslashes, and macOS may store a name's accents apart from their letters.
    portable = cell.replace("\\", "/")
    for name in dict.fromkeys([cell, portable, *(unicodedata.normalize(form, portable) for form in ("NFC", "NFD"))]):
        try:
            if (file := folder / name).is_file():
                return file
        except OSError:  # a name that is too long, or a folder that may not be entered
            continue
    return None
