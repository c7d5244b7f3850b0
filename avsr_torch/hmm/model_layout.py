"""Refuse one sequence that is laid out as a batch of one-frame sequences, which would give a wrong result silently."""

from collections.abc import Sequence
from numbers import Integral

import numpy as np
from torch import Tensor

from avsr_torch.hmm.batch import Lengths
from avsr_torch.hmm.checks import as_tensor
from avsr_torch.hmm.model_inputs import Sequences


def check_not_a_column(features: Sequences, lengths: Lengths) -> None:
    """Refuse symbols [N, 1], as hmmlearn takes them, unless `lengths` has an entry for each row."""
    if isinstance(features, Tensor | np.ndarray):
        column = features.ndim == 2 and features.shape[1] == 1 and not as_tensor(features).is_floating_point()
        column = column and (lengths is None or as_tensor(lengths).numel() != len(features))
    else:
        column = isinstance(features, Sequence) and all(_is_one_symbol(row) for row in features)
    if column and len(features) > 1:
        raise _error([len(features), 1])


def check_has_transitions(frames: Tensor, lengths: Tensor) -> None:
    """Refuse to learn from packed frames [N, ...] that each make up a sequence of their own."""
    if len(lengths) > 1 and (lengths == 1).all():
        raise _error([len(frames), 1, *frames.shape[1:]])


def _is_one_symbol(row: object) -> bool:
    return isinstance(row, list | tuple) and len(row) == 1 and isinstance(row[0], Integral)


def _error(shape: list[int]) -> ValueError:
    size, _, *frame = shape
    return ValueError(
        f"features of shape {shape} would be {size} sequences of one frame each: the batch comes first, then time. "
        f"Reshape one sequence to {[1, size, *frame]}, and split several that lie end to end into a list. If each "
        "sequence does have one frame, pass a tensor with `lengths` of ones"
    )
