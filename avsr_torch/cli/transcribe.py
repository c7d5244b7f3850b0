"""`avsr transcribe`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from avsr_torch.cli.loading import load_recognizer
from avsr_torch.cli.writing import write_transcripts


def run(files: Sequence[Path], form: str, out: Path | None, **model: Any) -> int:
    return write_transcripts(files, load_recognizer(**model).transcribe, form, out)
