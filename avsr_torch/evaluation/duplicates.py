"""Finds a recording that is used twice: as one file, a copy of it, or its sound encoded anew."""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate

import torch
from torch import Tensor, nn

from avsr_torch.data.cache import file_digest
from avsr_torch.data.manifest import Utterance
from avsr_torch.features.signal import Signal

_FOLDED_FRAMES, _MEASURES = 64, 12
_SAME = 0.6  # correlation of two signatures
_ROWS = 1024


def overlaps(clips: Iterable[Utterance], others: Iterable[Utterance]) -> dict[Utterance, Utterance]:
    """Each of `clips` that shares any stretch of a file's content with one of `others`, and that other."""
    by_file = defaultdict(list)
    for other in sorted(others, key=_start):
        by_file[file_digest(other.clip.path)].append(other)
    longest = {key: list(accumulate(own, lambda *pair: max(pair, key=_end))) for key, own in by_file.items()}
    found = {}
    for each in clips:
        key = file_digest(each.clip.path)
        begun = bisect_left(by_file.get(key, ()), _end(each), key=_start)
        if begun and _end(other := longest[key][begun - 1]) > _start(each):
            found[each] = other
    return found


def signature(sound: Signal) -> Tensor:
    """A unit vector of how the measurements flicker from frame to frame, or zeros for no sound.

    Saying the words again does not repeat the flicker, whereas a codec or a change of gain keeps it. Folding the
    frames onto a fixed length keeps the correlation of two clips, give or take a few hundredths.
    """
    values, valid = sound.values[:, :_MEASURES], sound.valid
    flicker = values.diff(2, 0) * (valid[2:] & valid[1:-1] & valid[:-2])[:, None]
    padded = nn.functional.pad(flicker.sign(), (0, 0, 0, -len(flicker) % _FOLDED_FRAMES))
    return nn.functional.normalize(padded.view(-1, _FOLDED_FRAMES, values.shape[1]).sum(0).flatten(), dim=0)


def same_sound(signatures: Sequence[Tensor]) -> Iterator[tuple[int, int]]:
    """The index of each signature that matches an earlier one, and of the first that it matches."""
    for first in range(0, len(signatures), _ROWS):
        earlier = torch.stack(list(signatures[: first + _ROWS]))
        matched, index = (earlier[first:] @ earlier.T > _SAME).tril(first - 1).max(1)
        yield from ((first + row, int(index[row])) for row in matched.nonzero().flatten().tolist())


def _start(utterance: Utterance) -> float:
    return utterance.clip.start or 0.0


def _end(utterance: Utterance) -> float:
    return math.inf if utterance.clip.end is None else utterance.clip.end
