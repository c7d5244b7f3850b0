"""Prints each file's transcript, or writes it into a folder, and goes on past a file that fails."""

import os
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

from avsr_torch.errors import InputError
from avsr_torch.recognition.formats import FORMATS, ctm_name, failure_json
from avsr_torch.recognition.transcript import Transcript


def write_transcripts(files: Sequence[Path], make: Callable[[Path], Transcript], form: str, out: Path | None) -> int:
    """Deliver `make(file)` for each of the `files`, and return the exit status."""
    if out is None and len(files) > 1 and not FORMATS[form].joins:
        raise InputError(f"--format {form} holds one recording, and there are {len(files)}: add --out FOLDER")
    places, status = _places(files), 0
    is_file = out is not None and _names_a_file(out, form, len(files))
    for path, place, name in zip(files, places, _ctm_names(places), strict=True):
        target = out if is_file else out and out / f"{place}{FORMATS[form].suffix}"
        try:
            if target is not None and os.path.lexists(target):
                raise InputError(f"{path}: {target} exists already; remove it, or choose another --out")
            transcript = make(path)
            for warning in transcript.warnings:
                print(warning, file=sys.stderr)
            if not transcript.words:
                print(f"{path}: no words were recognised; a lower --threshold accepts more", file=sys.stderr)
            content = transcript.format(form, name if form == "ctm" else path)
            if target is not None:
                _create(target, content)
                print(f"{path}: wrote {target}", file=sys.stderr)
            else:
                print(f"{path}\t{content}" if form == "text" and len(files) > 1 else content, end="", flush=True)
        except InputError as error:
            status = 1
            report_failure(path, error, as_json=form == "json" and out is None)
    return status


def report_failure(path: Path, error: InputError, as_json: bool) -> None:
    print(error, file=sys.stderr)
    if as_json:
        print(failure_json(path, error), flush=True)


def _names_a_file(out: Path, form: str, count: int) -> bool:
    """Whoever writes `--out talk.srt` does not mean a folder."""
    named = next((name for name, each in FORMATS.items() if each.suffix.lower() == out.suffix.lower()), None)
    if named is None or out.is_dir():
        return False
    if count > 1:
        raise InputError(f"--out {out} names one file, and there are {count} recordings: name a folder")
    if named != form:
        raise InputError(f"--out {out} would hold the format {form}: add --format {named}, or name it otherwise")
    return True


def _places(files: Sequence[Path]) -> list[Path]:
    """Each file's path from the folder that holds them all, without its suffix unless only that tells two apart."""
    paths = [Path(os.path.normpath(path.absolute())) for path in files]
    top = os.path.commonpath([path.parent for path in paths])
    bare = [path.parent / path.stem for path in paths]
    uses = Counter(str(path).casefold() for path in bare)
    chosen = (short if uses[str(short).casefold()] == 1 else path for short, path in zip(bare, paths, strict=True))
    return [path.relative_to(top) for path in chosen]


def _ctm_names(places: Sequence[Path]) -> list[str]:
    """A scorer merges recordings that share a name, so those get their folders' names too, or else a number."""
    uses = Counter(ctm_name(place.name) for place in places)
    names: dict[str, None] = {}
    for place in places:
        name = ctm_name(place.name if uses[ctm_name(place.name)] == 1 else str(place))
        while name in names:
            name += f"-{len(names) + 1}"
        names[name] = None
    return list(names)


def _create(target: Path, content: str) -> None:
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        target.touch(exist_ok=False)
        try:
            target.write_text(content, encoding="utf-8", errors="surrogateescape")
        except BaseException:
            target.unlink()  # half a file would pass for a finished one, and block the next run
            raise
    except OSError as error:
        raise InputError(f"{target}: can't write there ({error.strerror})") from None
