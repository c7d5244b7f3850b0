"""Word error rates, with their uncertainty, and what was taken for what."""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from itertools import zip_longest
from typing import Any

import jiwer
import numpy as np

_RESAMPLES = 2000


def error_counts(references: Sequence[str], hypotheses: Sequence[str]) -> np.ndarray:
    """`[utterances, 4]`: words, substitutions, deletions and insertions."""
    rows = []
    for reference, hypothesis in zip(references, hypotheses, strict=True):
        mistakes = _mistakes(reference, hypothesis)
        deletions, insertions = sum(not heard for _, heard in mistakes), sum(not said for said, _ in mistakes)
        rows.append((len(reference.split()), len(mistakes) - deletions - insertions, deletions, insertions))
    return np.array(rows)


def confusions(references: Sequence[str], hypotheses: Sequence[str]) -> Counter[tuple[str, str]]:
    """How often each word was taken for each other. The missing side of a deletion or an insertion is empty."""
    return Counter(pair for texts in zip(references, hypotheses, strict=True) for pair in _mistakes(*texts))


def summarise(counts: np.ndarray) -> dict[str, Any]:
    """Totals of `error_counts`. The 95% interval resamples whole utterances, whose errors are not independent."""
    words, errors = counts[:, 0], counts[:, 1:].sum(1)
    # Utterances with equal counts are interchangeable, so a resample is one multinomial draw over their kinds.
    kinds, frequencies = np.unique(np.stack([words, errors], 1), axis=0, return_counts=True)
    totals = np.random.default_rng(0).multinomial(len(counts), frequencies / len(counts), _RESAMPLES) @ kinds
    low, high = np.quantile(totals[:, 1] / totals[:, 0], [0.025, 0.975])
    # Where every resample is perfect, or wholly wrong, take the exact binomial bound.
    if not errors.any():
        high = 1 - 0.025 ** (1 / words.sum())
    elif (errors == words).all():
        low = 0.025 ** (1 / words.sum())
    return {
        "wer": float(errors.sum() / words.sum()),
        "confidence_interval": [float(low), float(high)],
        **dict(zip(("words", "substitutions", "deletions", "insertions"), counts.sum(0).tolist(), strict=True)),
        "utterances": len(counts),
        "utterance_accuracy": float((errors == 0).mean()),
    }


def paired_test(first: np.ndarray, second: np.ndarray) -> float:
    """The two-sided p-value that two methods are equally good, from their errors `[utterances]` on the same clips.

    An exact permutation test: if they are, each utterance's difference is as likely to have the other sign.

    >>> paired_test(np.array([1, 1, 1, 1, 0]), np.array([0, 0, 0, 0, 0]))
    0.125
    """
    differences = first - second
    sizes = np.abs(differences[differences != 0])
    chance = np.zeros(sizes.sum() + 1)  # of each total of the differences that come out positive
    chance[0] = 1
    for size in sizes:
        chance[size:] += chance[:-size]
        chance /= 2
    smaller = min(differences[differences > 0].sum(), -differences[differences < 0].sum())
    return min(2 * float(chance[: smaller + 1].sum()), 1.0)


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's adjustment of p-values for the number of tests that were made."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.sort(p_values) * np.arange(len(order), 0, -1))
    return adjusted.clip(max=1).tolist()


@lru_cache(maxsize=2**16)  # methods and conditions mostly repeat one another's hypotheses
def _mistakes(reference: str, hypothesis: str) -> tuple[tuple[str, str], ...]:
    if reference == hypothesis:
        return ()
    output = jiwer.process_words(reference, hypothesis)
    said, heard = output.references[0], output.hypotheses[0]
    return tuple(
        pair
        for chunk in output.alignments[0]
        if chunk.type != "equal"
        for pair in zip_longest(
            said[chunk.ref_start_idx : chunk.ref_end_idx], heard[chunk.hyp_start_idx : chunk.hyp_end_idx], fillvalue=""
        )
    )
