"""`avsr align`."""

import sys
from pathlib import Path
from typing import Any

from avsr_torch.cli.loading import load_recognizer
from avsr_torch.cli.writing import write_transcripts
from avsr_torch.data.arrays import open_recording
from avsr_torch.recognition.alignment import align


def run(file: Path, words: list[str], form: str, out: Path | None, **model: Any) -> int:
    recognizer = load_recognizer(**model)
    text = sys.stdin.read() if words == ["-"] else " ".join(words)
    return write_transcripts([file], lambda path: align(recognizer, open_recording(path), text, None), form, out)
