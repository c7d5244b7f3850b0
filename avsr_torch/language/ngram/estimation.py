"""An n-gram model of some sentences, by interpolated Kneser-Ney smoothing (Chen and Goodman, 1998)."""

from collections import Counter
from collections.abc import Iterable, Sequence
from math import log

import numpy as np

from avsr_torch.language.ngram.arpa import Section

_DISCOUNT = 0.75


def estimate(sentences: Iterable[Sequence[str]], order: int, begin: str, end: str) -> tuple[list[str], list[Section]]:
    """The words and the n-grams, as an ARPA file would give them."""
    numbers = {begin: 0, end: 1}
    counts: list[Counter[tuple[int, ...]]] = [Counter() for _ in range(order)]
    for sentence in sentences:
        words = (0, *(numbers.setdefault(word, len(numbers)) for word in sentence), 1)
        for last in range(2, len(words) + 1):
            gram = words[max(last - order, 0) : last]
            counts[len(gram) - 1][gram] += 1
    for size in reversed(range(1, order)):  # a shorter n-gram counts once for each word that it was seen after
        counts[size - 1].update(gram[1:] for gram in counts[size])

    chances: dict[tuple[int, ...], float] = {(): 1 / (len(numbers) - 1)}
    backoffs: dict[tuple[int, ...], float] = {}
    for level in counts:
        totals: Counter[tuple[int, ...]] = Counter()
        for gram, count in level.items():
            totals[gram[:-1]] += count
        kinds = Counter(gram[:-1] for gram in level)
        backoffs |= {history: _DISCOUNT * kinds[history] / total for history, total in totals.items()}
        for gram, count in level.items():
            chances[gram] = (count - _DISCOUNT) / totals[gram[:-1]] + backoffs[gram[:-1]] * chances[gram[1:]]

    def section(grams: Sequence[tuple[int, ...]]) -> Section:
        log_probs = [log(chances[gram]) if gram in chances else -np.inf for gram in grams]
        log_backoffs = [log(backoffs.get(gram, 1.0)) for gram in grams]
        return Section(np.array(grams, np.int32), np.array(log_probs), np.array(log_backoffs), np.arange(len(grams)))

    levels: list[list[tuple[int, ...]]] = [
        [(number,) for number in numbers.values()],
        *(list(level) for level in counts[1:] if level),
    ]
    return list(numbers), list(map(section, levels))
