"""`avsr transcribe`."""

import json
import sys
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from avsr_torch.cli.loading import load_recognizer
from avsr_torch.errors import InputError


def run(files: Sequence[Path], form: str, **model: Any) -> int:
    recognizer = load_recognizer(**model)
    status = 0
    for path in files:
        try:
            transcript = recognizer.transcribe(path)
        except InputError as error:
            status = 1
            print(error, file=sys.stderr)
            if form == "json":
                print(json.dumps({"path": str(path), "error": str(error)}), flush=True)
            continue
        for warning in transcript.warnings:
            print(warning, file=sys.stderr)
        if form == "json":
            words = [asdict(word) for word in transcript.words]
            told = {"warnings": transcript.warnings} if transcript.warnings else {}
            print(json.dumps({"path": str(path), "text": transcript.text, "words": words, **told}), flush=True)
        else:
            print(f"{path}\t{transcript.text}" if len(files) > 1 else transcript.text, flush=True)
    return status
