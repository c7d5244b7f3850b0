"""Digests by which a stopped experiment knows that what it kept is still what it would compute."""

import hashlib
import json
import sys
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

from torch import nn

import avsr_torch
from avsr_torch.data.cache import content_digest, file_digest
from avsr_torch.data.manifest import Utterance
from avsr_torch.errors import InputError
from avsr_torch.recognition.components import describe


def fingerprint(*parts: Any) -> str:
    """A digest of plain values, clips, corruptions and classes, and of this package's code."""
    return hashlib.sha256(json.dumps([_package(), parts], default=_plain).encode()).hexdigest()


def model_fingerprint(directory: Path, classes: Iterable[type] = ()) -> str:
    return fingerprint([file_digest(directory / name) for name in ("config.json", "model.safetensors")], list(classes))


def _plain(value: Any) -> Any:
    if isinstance(value, Utterance):
        try:
            return [content_digest(value.clip), value.text]
        except InputError:  # a clip that will be skipped
            return None
    if isinstance(value, nn.Module):
        return [type(value), describe(value), getattr(value, "digest", None)]
    source = getattr(sys.modules[value.__module__], "__file__", None)
    return [value.__qualname__, source and file_digest(source)]


@cache
def _package() -> str:
    files = sorted(Path(avsr_torch.__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
