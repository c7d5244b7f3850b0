"""`avsr align`."""

import sys
from pathlib import Path
from typing import Any

from avsr_torch.cli.loading import load_recognizer
from avsr_torch.cli.writing import write_transcripts
from avsr_torch.data.folders import MAX_TRANSCRIPT_BYTES
from avsr_torch.data.manifest import read_text
from avsr_torch.errors import InputError


def run(file: Path, words: list[str], form: str, out: Path | None, **model: Any) -> int:
    text = _text(words)
    recognizer = load_recognizer(**model)
    return write_transcripts([file], lambda path: recognizer.align(path, text), form, out)


def _text(words: list[str]) -> str:
    if len(words) == 1 and words[0].lower().endswith(".txt"):
        return read_text(Path(words[0]), "transcript", MAX_TRANSCRIPT_BYTES)
    try:
        return sys.stdin.buffer.read().decode() if words == ["-"] else " ".join(words)
    except UnicodeDecodeError:
        raise InputError("the text on standard input is not UTF-8; save it as that") from None
