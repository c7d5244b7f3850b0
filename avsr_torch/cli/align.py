"""`avsr align`."""

import sys
from pathlib import Path
from typing import Any

from avsr_torch.cli.loading import load_recognizer
from avsr_torch.cli.writing import write_transcripts
from avsr_torch.errors import InputError


def run(file: Path, words: list[str], form: str, out: Path | None, **model: Any) -> int:
    try:
        text = sys.stdin.buffer.read().decode() if words == ["-"] else " ".join(words)
    except UnicodeDecodeError:
        raise InputError("the text on standard input is not UTF-8; save it as that") from None
    recognizer = load_recognizer(**model)
    return write_transcripts([file], lambda path: recognizer.align(path, text), form, out)
