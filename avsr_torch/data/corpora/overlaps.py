"""Finds clips that share a stretch of one recording, under any file name."""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable
from itertools import accumulate

from avsr_torch.data.cache import file_digest
from avsr_torch.data.corpora.utterance import Utterance


def overlaps(clips: Iterable[Utterance], others: Iterable[Utterance], edge: float = 0) -> dict[Utterance, Utterance]:
    """Each of `clips` that shares any stretch of a file's content with one of `others`, and that other.

    The share `edge` at each end of a clip does not count.
    """
    by_file = defaultdict(list)
    for other in sorted(others, key=_start):
        by_file[file_digest(other.clip.path)].append(other)
    longest = {key: list(accumulate(own, lambda *pair: max(pair, key=_end))) for key, own in by_file.items()}
    found = {}
    for each in clips:
        key = file_digest(each.clip.path)
        margin = 0 if each.clip.end is None else edge * (each.clip.end - _start(each))
        begun = bisect_left(by_file.get(key, ()), _end(each) - margin, key=_start)
        if begun and _end(other := longest[key][begun - 1]) > _start(each) + margin:
            found[each] = other
    return found


def _start(utterance: Utterance) -> float:
    return utterance.clip.start or 0.0


def _end(utterance: Utterance) -> float:
    return math.inf if utterance.clip.end is None else utterance.clip.end
