"""A manifest's columns `start` and `end`, in the number formats of spreadsheets."""

import math
import re
import unicodedata

from avsr_torch.errors import InputError

_SECONDS = re.compile(r"\+?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?")
_THOUSANDS = re.compile(r"[1-9][0-9]{0,2},[0-9]{3}")
_GROUPED = re.compile(r"[1-9][0-9]{0,2}([., '])[0-9]{3}(?:\1[0-9]{3})*(?!\1)[.,][0-9]+")  # such as 1,200.5


def plain_number(cell: str) -> str:
    """The cell in ordinary digits, and without its thousands separators where a decimal mark shows which they are."""
    cell = unicodedata.normalize("NFKC", cell)
    grouped = _GROUPED.fullmatch(cell)
    return cell.replace(grouped[1], "") if grouped else cell


def find_decimal_mark(rows: dict[str, dict[str, str]], delimiter: str) -> str:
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


def span(row: dict[str, str], decimal_mark: str, origin: str) -> tuple[float | None, float | None]:
    """A row's start and end."""
    start, end = (_seconds(row, column, decimal_mark, origin) for column in ("start", "end"))
    if end is not None and end <= (start or 0):
        raise InputError(f"{origin}: the end, {end:g} s, is not after the start, {start or 0:g} s")
    return start, end


def _seconds(row: dict[str, str], column: str, decimal_mark: str, origin: str) -> float | None:
    cell = row[column]
    if not cell:
        return None
    if decimal_mark == "," and "." in cell:
        raise InputError(f"{origin}: the {column} is {cell!r}, but the times also use commas: use one decimal mark")
    number = cell.replace(decimal_mark, ".")
    if not _SECONDS.fullmatch(number) or math.isinf(float(number)):
        raise InputError(f"{origin}: the {column} is {cell!r}: it must be seconds from 0 up, such as 12.5, or empty")
    return float(number)
