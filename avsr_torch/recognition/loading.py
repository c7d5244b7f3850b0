"""Opens a model for the commands that recognise or align a user's files."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import torch

from avsr_torch.errors import InputError
from avsr_torch.recognition.imports import locate
from avsr_torch.recognition.recognizer import Recognizer


def load_recognizer(
    model: Path,
    classes: Sequence[str],
    device: str | None,
    fusion: str | None,
    pronunciations: Path | None = None,
    grammar: Path | None = None,
    threshold: float | Literal["strict"] | None = None,
    lm: Path | None = None,
    lm_weight: float | None = None,
) -> Recognizer:
    """The saved `model`, with the command line's choices in place of its own: `fusion` becomes its default one."""
    if device == "cuda" and not torch.cuda.is_available():
        raise InputError("--device cuda: there is no GPU here")
    recognizer = Recognizer.load(model, [locate(name) for name in classes])
    recognizer.to(device or ("cuda" if torch.cuda.is_available() else "cpu"))
    if fusion is not None:
        recognizer.fusion(fusion)
        recognizer.default_fusion = fusion
    if threshold is not None:
        recognizer.threshold = threshold
    return with_language(recognizer, pronunciations, grammar, lm, lm_weight, "--lm-weight needs --lm")


def with_language(
    recognizer: Recognizer,
    pronunciations: Path | None,
    grammar: Path | None,
    lm: Path | None,
    lm_weight: float | None,
    without_lm: str,
) -> Recognizer:
    """With those that are given in the place of its own. `without_lm` is the error for a weight of no n-gram model."""
    if pronunciations is not None:
        recognizer = recognizer.with_pronunciations(pronunciations)
    if grammar is not None:
        recognizer = recognizer.with_grammar(grammar)
    if lm is None and lm_weight is None:
        return recognizer
    if (chosen := lm or recognizer.lm) is None:
        raise InputError(without_lm)
    return recognizer.with_lm(chosen, lm_weight)
