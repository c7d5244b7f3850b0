"""Digests by which a stopped experiment knows that what it kept is still what it would compute."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from torch import nn

from avsr_torch.data.cache import content_digest, file_digest
from avsr_torch.data.cache.code_digest import code_digest
from avsr_torch.data.cache.code_files import package_digest
from avsr_torch.data.corpora import Utterance
from avsr_torch.errors import InputError
from avsr_torch.recognition.components import describe


def fingerprint(*parts: Any) -> str:
    """A digest of plain values, clips, corruptions and classes with the code behind them, and of this package's."""
    return hashlib.sha256(json.dumps([package_digest("avsr_torch"), parts], default=_plain).encode()).hexdigest()


def model_fingerprint(directory: Path, classes: Iterable[type] = ()) -> str:
    return fingerprint([file_digest(directory / name) for name in ("config.json", "model.safetensors")], list(classes))


def _plain(value: Any) -> Any:
    if isinstance(value, Utterance):
        try:
            return [content_digest(value.clip), value.text]
        except InputError:  # a clip that will be skipped
            return None
    if isinstance(value, nn.Module):
        return [code_digest(value), describe(value), getattr(value, "digest", None)]
    return code_digest(value)
