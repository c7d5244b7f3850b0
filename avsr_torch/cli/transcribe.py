"""`avsr transcribe`."""

import json
import sys
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import torch

from avsr_torch.cli.imports import locate
from avsr_torch.errors import InputError
from avsr_torch.recognition import Recognizer


def run(
    model: Path, files: Sequence[Path], fusion: str | None, form: str, classes: Sequence[str], device: str | None
) -> int:
    if device == "cuda" and not torch.cuda.is_available():
        raise InputError("--device cuda: there is no GPU here")
    recognizer = Recognizer.load(model, [locate(name) for name in classes]).to(
        device or ("cuda" if torch.cuda.is_available() else "cpu")
    )
    recognizer.fusion(fusion)
    status = 0
    for path in files:
        try:
            transcript = recognizer.transcribe(path, fusion)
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
