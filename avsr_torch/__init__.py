"""Differentiable hidden Markov models, and an audio-visual speech recogniser built on them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from avsr_torch.errors import explaining_imports

if TYPE_CHECKING:
    from avsr_torch.hmm import HMM, Graph
    from avsr_torch.recognition import Recognizer

__all__ = ["HMM", "Graph", "Recognizer"]

# Imported on first use, so that the engine needs no media library and `avsr --help` no torch.
_HOMES = {"Graph": "avsr_torch.hmm", "HMM": "avsr_torch.hmm", "Recognizer": "avsr_torch.recognition"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with explaining_imports():
        return getattr(import_module(_HOMES[name]), name)
