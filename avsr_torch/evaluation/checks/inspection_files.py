"""Prints and draws the inspection of each file, and goes on past a file that fails."""

import json
import os
import sys
from collections.abc import Sequence
from itertools import count
from pathlib import Path

from avsr_torch.data.media import Recording
from avsr_torch.errors import InputError
from avsr_torch.evaluation.checks.inspection import Inspection, Inspector
from avsr_torch.recognition.transcript_files import report_failure

_SUFFIXES = (".sheet.png", ".overlay.mp4", ".curves.png")
_RATE = 16000


def inspect_files(files: Sequence[Path], inspector: Inspector, folder: Path | None, as_json: bool) -> int:
    """Pictures go into `folder`, if there is one. Returns the exit status."""
    taken, status = {_identity(path) for path in files}, 0
    for path in files:
        try:
            recording = Recording(path)
            seen = inspector(recording)
            written = [] if folder is None else _draw(recording, seen, _free_paths(folder, path.stem, taken))
        except InputError as error:
            status = 1
            report_failure(path, error, as_json)
            continue
        for warning in recording.warnings:
            print(warning, file=sys.stderr)
        if not as_json:
            print(f"{path}: {_summary(seen)}", *written, sep="\n  ", flush=True)
            continue
        if not seen.valid.any():
            print(f"{path}: {_summary(seen)}", file=sys.stderr)
        _print_json(path, seen)
    return status


def _summary(seen: Inspection) -> str:
    found, frames = int(seen.valid.sum()), len(seen.valid)
    if not found:
        return "no face" if frames else "no video"
    return f"a face in {found} of {frames} frames" if frames > 1 else "a face"


def _print_json(path: Path, seen: Inspection) -> None:
    """Frame by frame: as Python objects, a long video's points would take gigabytes."""
    print(f'{{"path": {json.dumps(str(path))}, "frames": [', end="")
    for index, record in enumerate(seen.records()):
        print(", " * bool(index) + json.dumps(record, allow_nan=False), end="")
    print("]}", flush=True)


def _identity(path: Path) -> str:
    """Equal for two names of one file, also where the file system ignores case."""
    return os.path.realpath(path).casefold()


def _free_paths(folder: Path, stem: str, taken: set[str]) -> list[Path]:
    """Paths for one file's pictures that are neither an input nor an earlier file's pictures."""
    names = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
    choices = ([folder / f"{name}{suffix}" for suffix in _SUFFIXES] for name in names)
    paths = next(paths for paths in choices if taken.isdisjoint(map(_identity, paths)))
    taken.update(map(_identity, paths))
    return paths


def _draw(recording: Recording, seen: Inspection, paths: list[Path]) -> list[Path]:
    """Write those of the pictures that the recording has the material for."""
    # Imported here, as they take seconds that JSON alone need not spend.
    from avsr_torch.evaluation.checks.inspection_curves import write_curves
    from avsr_torch.evaluation.checks.inspection_overlay import write_overlay, write_sheet

    sheet, overlay, curves = paths
    sound = recording.sound(_RATE) if recording.has_audio else None
    sound = sound if sound is not None and len(sound) else None
    frames, written = len(seen.times), []
    try:
        sheet.parent.mkdir(parents=True, exist_ok=True)
        if frames:
            write_sheet(sheet, recording, seen)
            written.append(sheet)
        if frames > 1:
            write_overlay(overlay, recording, seen, sound, _RATE)
            written.append(overlay)
        if frames > 1 or sound is not None:
            write_curves(curves, seen, sound, _RATE)
            written.append(curves)
    except OSError as error:
        raise InputError(f"{recording.clip.path}: can't write to {sheet.parent} ({error.strerror})") from None
    return written
