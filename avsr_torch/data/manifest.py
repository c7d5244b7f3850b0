"""Manifests: tables of recordings and their transcripts, as spreadsheets save them."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import islice
from pathlib import Path

from avsr_torch.data.manifest_times import find_decimal_mark, plain_number, span
from avsr_torch.data.media import Clip, FeatureArray
from avsr_torch.errors import InputError, listing
from avsr_torch.language.text import split_words

MAX_FILE_BYTES = 100_000_000
MAX_LINES = 1_000_000
MAX_COLUMNS = 1_000
MAX_HEADER_LINE = 100
MOST_SKIPPED = 0.1  # share of a corpus's clips

_COLUMNS = ("path", "text", "speaker", "start", "end", "audio")
_ARRAY = re.compile(r"([^@]+)@\s*([0-9]+(?:[.,][0-9]+)?)")  # a stream's name and its frames a second
_SLOWEST_ARRAY, _FASTEST_ARRAY = 0.1, 100_000
_ARRAY_ADVICE = "features go in a column named STREAM@RATE, such as lips@25"

_Row = dict[str, str]  # a cell for each of _COLUMNS, and for each column of features


@dataclass(frozen=True)
class Utterance:
    """A clip and what is said in it. `origin` is where it is listed, such as "train.csv, line 12"."""

    clip: Clip
    text: str
    speaker: str | None
    origin: str

    def cite(self, message: str) -> str:
        """A message that names the clip's file, with the origin where that says more."""
        return message if self.origin in message else f"{message} ({self.origin})"


def read_manifest(path: str | Path, skipped: list[str] | None = None) -> list[Utterance]:
    """Read a CSV file with columns `path` and `text`, and optionally `speaker`, `start`, `end` and `audio`.

    A column named `STREAM@RATE` lists `.npy` files of features at that frame rate, beside `path` or in its place.
    Files are looked for relative to the manifest, before anything is decoded.

    Args:
        skipped: gets a message for each row that lacks its file or its words. Without it, such a row is an error.
    """
    path = Path(path)
    lines = list(islice(io.StringIO(read_text(path, "manifest", MAX_FILE_BYTES), newline=None), MAX_LINES + 1))
    if len(lines) > MAX_LINES:
        raise InputError(f"{path}: the manifest is longer than the limit of {MAX_LINES:,} lines")
    header_index, delimiter = _find_header(lines, path)
    rows = dict(_rows(lines, header_index, delimiter, path))
    if not rows:
        raise InputError(f"{path}: the manifest lists no recordings")
    decimal_mark, features = find_decimal_mark(rows, delimiter), _arrays(next(iter(rows.values())))
    folder = path.absolute().parent
    find = cache(partial(_find_file, folder))
    utterances, faults = [], []
    for origin, row in rows.items():
        cells = [cell for cell in (row["path"], row["audio"], *(row[column] for column, _, _ in features)) if cell]
        files = {cell: file for cell in cells if (file := find(cell))}
        if not (row["path"] or any(row[column] for column, _, _ in features)):
            faults.append(f"{origin}: the path is empty" + ", and so are the features" * bool(features))
        elif not split_words(row["text"]):
            faults.append(f"{origin}: the text of {cells[0]!r} has no words")
        elif lost := [cell for cell in cells if cell not in files]:
            faults.append(f"{origin}: there is no file {lost[0]!r}, looking from {folder}")
        else:
            arrays = (FeatureArray(name, files[row[column]], rate) for column, name, rate in features if row[column])
            clip = Clip(files[cells[0]], *span(row, decimal_mark, origin), files.get(row["audio"]), tuple(arrays))
            utterances.append(Utterance(clip, " ".join(row["text"].split()), row["speaker"] or None, origin))
    return without_faults(utterances, faults, skipped)


def without_faults(utterances: list[Utterance], faults: list[str], skipped: list[str] | None) -> list[Utterance]:
    """A corpus's good clips, if there are any, and `skipped` is there to take the messages about the others."""
    if skipped is not None and utterances:
        skipped += faults
    elif faults:
        raise _unusable(faults, len(faults) + len(utterances))
    return utterances


def check_share(skipped: Sequence[str], total: int) -> None:
    """A few bad clips are to be expected, and many point to a mistake."""
    if len(skipped) > MOST_SKIPPED * total:
        raise _unusable(skipped, total)


def _unusable(faults: Sequence[str], total: int) -> InputError:
    return InputError(listing(f"{len(faults):,} of {total:,} clips can't be used", faults))


def read_text(path: Path, kind: str, limit: int) -> str:
    """A UTF-8 file of at most `limit` bytes. `kind` says in errors what it is."""
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
        if len(data) > limit:
            raise InputError(f"{path}: the {kind} is larger than the limit of {limit:,} bytes")
        return data.decode("utf-8-sig")
    except OSError as error:
        raise InputError(f"{path}: can't read the {kind}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        form = "'CSV UTF-8'" if kind == "manifest" else "UTF-8"
        raise InputError(f"{path}, line {line}: this is not UTF-8 text: save the {kind} as {form}") from None


def _names(cells: list[str]) -> list[str]:
    # Files that were joined end to end have a byte-order mark before each header.
    names = [cell.strip('\ufeff"').strip() for cell in cells]
    return [name if _ARRAY.fullmatch(name) else name.lower() for name in names]


def _is_header(cells: list[str], names: list[str]) -> bool:
    return len(cells) == len(names) and _names(cells[:1]) == names[:1] and _names(cells) == names


def _arrays(names: Iterable[str]) -> list[tuple[str, str, float]]:
    """Each column of features, with its stream and frame rate."""
    matches = filter(None, map(_ARRAY.fullmatch, names))
    return [(match[0], match[1].rstrip(), float(match[2].replace(",", "."))) for match in matches]


def _find_header(lines: list[str], path: Path) -> tuple[int, str]:
    """The index of the line that names the columns, and the delimiter that it uses."""
    for index, line in enumerate(lines[:MAX_HEADER_LINE]):
        for delimiter in ",;\t|":
            names = _names([cell.strip() for cell in line.split(delimiter, MAX_COLUMNS)])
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
        if any(cells[MAX_COLUMNS:]):
            raise InputError(f"{origin}: this row is wider than the limit of {MAX_COLUMNS:,} columns")
        yield origin, [cell.strip() for cell in cells[:MAX_COLUMNS]]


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
        if not re.fullmatch(r"\w[\w -]*", stream):
            raise InputError(f"{origin}: {stream!r} can't name a stream: use letters, digits, spaces, '_' and '-'")
        if not _SLOWEST_ARRAY <= rate <= _FASTEST_ARRAY:
            raise InputError(f"{origin}: {column!r} needs {_SLOWEST_ARRAY} to {_FASTEST_ARRAY:,} frames a second")
    used = [*_COLUMNS, *(column for column, _, _ in arrays)]
    places = {column: names.index(column) for column in used if column in names}
    filled = [(origin, cells) for origin, cells in records if any(cells) and not _is_header(cells, names)]
    shortest = min((len(cells) for _, cells in filled), default=0)
    for origin, cells in filled:
        # An empty cell too many is harmless only if every row has it: else a stray delimiter has shifted the cells.
        if any(cells[len(names) :]) or len(cells) > max(len(names), shortest):
            advice = f"put quotes around a cell that contains {delimiter!r}"
            raise InputError(f"{origin}: this row has {len(cells)} cells and the header {len(names)}: {advice}")
        row = dict.fromkeys(used, "") | {column: cells[place] for column, place in places.items() if place < len(cells)}
        if row["path"].lower().endswith(".npy") or row["audio"].lower().endswith(".npy"):
            raise InputError(f"{origin}: 'path' and 'audio' name media files; {_ARRAY_ADVICE}")
        yield origin, row | {column: plain_number(row[column]) for column in ("start", "end")}


def _find_file(folder: Path, cell: str) -> Path | None:
    # Windows copies a path in quotes and with backslashes, and macOS may store accents apart from their letters.
    portable = cell.strip('"').replace("\\", "/")
    for name in dict.fromkeys([cell, portable, *(unicodedata.normalize(form, portable) for form in ("NFC", "NFD"))]):
        try:
            if (file := folder / name).is_file():
                return file
        except OSError:  # a name that is too long, or a folder that may not be entered
            continue
    return None
