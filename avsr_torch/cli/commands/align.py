"""`avsr align`."""

import sys
from pathlib import Path
from typing import Any

from avsr_torch.data.corpora.files import MAX_TRANSCRIPT_BYTES, read_text
from avsr_torch.errors import InputError
from avsr_torch.language.text_files import decode
from avsr_torch.recognition.loading import load_recognizer
from avsr_torch.recognition.transcript_files import write_transcripts


def run(file: Path, words: list[str], form: str, out: Path | None, **model: Any) -> int:
    text = _text(words)
    recognizer = load_recognizer(**model)
    return write_transcripts([file], lambda path: recognizer.align(path, text), form, out)


def _text(words: list[str]) -> str:
    if len(words) == 1 and words[0].lower().endswith(".txt"):
        return read_text(Path(words[0]), "transcript", MAX_TRANSCRIPT_BYTES)
    if words == ["-"]:
        return decode(sys.stdin.buffer.read(), "standard input", "transcript", InputError)
    return " ".join(words)
