"""Finds a recording that is used twice, with its sound encoded anew."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn

from avsr_torch.features.signal import Signal

_FOLDED_FRAMES, _COEFFICIENTS = 64, 12
_SAME = 0.6  # correlation of two signatures
_ROWS = 1024


def signature(sound: Signal) -> Tensor:
    """A unit vector of the signs of the features' second differences, or zeros for no sound.

    Saying the words again does not repeat this fine detail, whereas a codec or a change of gain keeps it. Folding
    the frames onto a fixed length keeps the correlation of two clips, give or take a few hundredths.
    """
    values, valid = sound.values[:, :_COEFFICIENTS], sound.valid
    detail = values.diff(2, 0) * (valid[2:] & valid[1:-1] & valid[:-2])[:, None]
    padded = nn.functional.pad(detail.sign(), (0, 0, 0, -len(detail) % _FOLDED_FRAMES))
    return nn.functional.normalize(padded.view(-1, _FOLDED_FRAMES, values.shape[1]).sum(0).flatten(), dim=0)


def same_sound(signatures: Sequence[Tensor]) -> Iterator[tuple[int, int]]:
    """The index of each signature that matches an earlier one, and of the first that it matches."""
    for first in range(0, len(signatures), _ROWS):
        earlier = torch.stack(list(signatures[: first + _ROWS]))
        matched, index = (earlier[first:] @ earlier.T > _SAME).tril(first - 1).max(1)
        yield from ((first + row, int(index[row])) for row in matched.nonzero().flatten().tolist())
