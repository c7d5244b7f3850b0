"""A manifest's columns `start`, `end` and `duration`, as spreadsheets write numbers or as clocks show times."""

import math
import re
import unicodedata
from collections.abc import Mapping

from avsr_torch.errors import InputError

_SECONDS = re.compile(r"\+?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?")
_THOUSANDS = re.compile(r"[1-9][0-9]{0,2},[0-9]{3}")
_GROUPED = re.compile(r"[1-9][0-9]{0,2}([., '])[0-9]{3}(?:\1[0-9]{3})*(?!\1)[.,][0-9]+")  # such as 1,200.5
# Such as 0:01:30 or 01:30.5. With neither hours nor a fraction, 1:30 could be 90 seconds or 90 minutes.
_CLOCK = re.compile(r"(?:([0-9]{1,4}):(?=[0-5]?[0-9]:)|(?=.*[.,]))([0-9]{1,4}):([0-5][0-9](?:[.,][0-9]+)?)")
_DIGITS = 9  # of a sum of times: unrounded, 0.1 + 0.2 would overlap a clip that starts at 0.3
_ROUNDING = 0.15  # seconds by which a start, an end and a duration may disagree, if each is rounded to a tenth


class Times:
    """Reads the times of `rows`, which share one decimal mark. `per_second` gives the unit of each column of times."""

    def __init__(self, rows: Mapping[str, Mapping[str, str]], delimiter: str, per_second: Mapping[str, int]) -> None:
        self._per_second = per_second
        cells = ((origin, _plain(row[column])) for origin, row in rows.items() for column in per_second)
        with_comma = [(origin, cell) for origin, cell in cells if "," in cell and ":" not in cell]
        self._decimal_mark = "," if with_comma else "."
        # Spreadsheets put semicolons between cells where the comma is the decimal mark.
        if with_comma and delimiter != ";" and all(_THOUSANDS.fullmatch(cell) for _, cell in with_comma):
            origin, cell = with_comma[0]
            readings = f"{cell.replace(',', '.')} or {cell.replace(',', '')}"
            raise InputError(f"{origin}: the time {cell!r} could mean {readings}: write it as one of those")

    def span(self, row: Mapping[str, str], origin: str) -> tuple[float | None, float | None]:
        """A row's start and end, in seconds."""
        start, end, duration = (self._seconds(row, column, origin) for column in ("start", "end", "duration"))
        first = start or 0
        if duration is not None:
            if end is None:
                end = round(first + duration, _DIGITS)
            elif abs(end - first - duration) > _ROUNDING:
                cause = f"the duration is {duration:g} s, but the clip runs from {first:g} s to {end:g} s"
                raise InputError(f"{origin}: {cause}: correct the times, or remove the duration's column")
        if end is not None and end <= first:
            raise InputError(f"{origin}: the end, {end:g} s, is not after the start, {first:g} s")
        return start, end

    def _seconds(self, row: Mapping[str, str], column: str, origin: str) -> float | None:
        cell = _plain(row[column])
        if not cell:
            return None
        if clock := _CLOCK.fullmatch(cell):
            return round(3600 * int(clock[1] or 0) + 60 * int(clock[2]) + float(clock[3].replace(",", ".")), _DIGITS)
        if self._decimal_mark == "," and "." in cell:
            raise InputError(f"{origin}: the {column} is {cell!r}, but the times also use commas: use one decimal mark")
        number = cell.replace(self._decimal_mark, ".")
        if not _SECONDS.fullmatch(number) or math.isinf(float(number)):
            forms = "seconds from 0 up, such as 12.5, a time with its hours, such as 0:01:30, or empty"
            raise InputError(f"{origin}: the {column} is {cell!r}: it must be {forms}")
        return float(number) / self._per_second[column]


def _plain(cell: str) -> str:
    """The cell in ordinary digits, and without its thousands separators where a decimal mark shows which they are."""
    cell = unicodedata.normalize("NFKC", cell)
    grouped = _GROUPED.fullmatch(cell)
    return cell.replace(grouped[1], "") if grouped else cell
