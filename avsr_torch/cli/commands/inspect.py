"""`avsr inspect`."""

from collections.abc import Sequence
from pathlib import Path

from avsr_torch.evaluation.checks.inspection import Inspector
from avsr_torch.evaluation.checks.inspection_files import inspect_files


def run(files: Sequence[Path], out: Path | None, form: str, mouth_crops: bool) -> int:
    as_json = form == "json"
    return inspect_files(files, Inspector(mouth_crops), out or (None if as_json else Path("inspect")), as_json)
