"""`avsr transcribe`."""

import os
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from avsr_torch.data.corpora import CorpusFiles
from avsr_torch.data.media import Recording
from avsr_torch.errors import InputError
from avsr_torch.recognition.loading import load_recognizer
from avsr_torch.recognition.recognizer import checked_nbest
from avsr_torch.recognition.transcript_files import write_transcripts


def run(files: Sequence[Path], form: str, out: Path | None, nbest: int | None, adapt: str, **model: Any) -> int:
    if checked_nbest(nbest) and form != "json":
        raise InputError(f"--nbest needs --format json, as {form} has no place for alternatives")
    clips = [clip for path in files for clip in _clips(path)]
    recognizer = load_recognizer(**model)
    if adapt != "file":
        recognizer = recognizer.adapted([clip for clip in clips if adapt == "speaker" and _opens(clip)])
    return write_transcripts(clips, partial(recognizer.transcribe, nbest=nbest), form, out)


def _opens(path: Path) -> bool:
    """One that does not is reported in its turn."""
    with suppress(InputError):
        return bool(Recording(path))
    return False


def _clips(path: Path) -> list[Path]:
    if not (clips := CorpusFiles(path).clips if os.path.isdir(path) else [path]):  # noqa: PTH112 (it never raises)
        raise InputError(f"{path}: holds no clips, such as .mp4 or .wav files")
    return clips
