"""Word error rates, with their uncertainty."""

from collections.abc import Sequence
from typing import Any

import jiwer
import numpy as np

_RESAMPLES = 2000


def error_counts(references: Sequence[str], hypotheses: Sequence[str]) -> np.ndarray:
    """`[utterances, 4]`: words, substitutions, deletions and insertions."""
    rows = []
    for reference, hypothesis in zip(references, hypotheses, strict=True):
        counts = jiwer.process_words(reference, hypothesis)
        rows.append((len(reference.split()), counts.substitutions, counts.deletions, counts.insertions))
    return np.array(rows)


def summarise(counts: np.ndarray) -> dict[str, Any]:
    """Totals of `error_counts`. The 95% interval resamples whole utterances, whose errors are not independent."""
    words, errors = counts[:, 0], counts[:, 1:].sum(1)
    draws = np.random.default_rng(0)
    picks = (draws.integers(len(counts), size=len(counts)) for _ in range(_RESAMPLES))
    low, high = np.quantile([errors[pick].sum() / words[pick].sum() for pick in picks], [0.025, 0.975])
    if not errors.any():  # every resample is then perfect too, so take the exact binomial bound
        high = 1 - 0.025 ** (1 / words.sum())
    return {
        "wer": float(errors.sum() / words.sum()),
        "confidence_interval": [float(low), float(high)],
        **dict(zip(("words", "substitutions", "deletions", "insertions"), counts.sum(0).tolist(), strict=True)),
        "utterances": len(counts),
        "utterance_accuracy": float((errors == 0).mean()),
    }
