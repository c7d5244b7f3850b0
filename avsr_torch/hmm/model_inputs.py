"""From what a user passes to an `HMM` (tensors, arrays or ragged lists) to frames and their lengths."""

from collections.abc import Sequence
from functools import reduce
from math import inf
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from avsr_torch.hmm.batch import Lengths
from avsr_torch.hmm.checks import as_indices, as_tensor, check_range, check_shape
from avsr_torch.hmm.tracking import can_inspect

Sequences = Tensor | np.ndarray | Sequence[Tensor] | Sequence[np.ndarray] | Sequence[Sequence[int]]

_READS_NEIGHBOURS = (nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.RNNBase, nn.MultiheadAttention)


def padded(name: str, sequences: Sequences, lengths: Lengths) -> tuple[Tensor, Lengths]:
    """Return a batch [B, T, ...] and its lengths."""
    if isinstance(sequences, Tensor | np.ndarray):
        batch = as_tensor(sequences)
        _check_batch(name, batch)
        return batch, lengths
    parts = _parts(name, sequences, lengths)
    return pad_sequence(parts, batch_first=True), [len(part) for part in parts]


def packed(name: str, sequences: Sequences, lengths: Lengths) -> tuple[Tensor, Tensor]:
    """Return all frames [N, ...], one sequence after another and without padding, and the lengths [B]."""
    if isinstance(sequences, Tensor | np.ndarray):
        batch, _ = padded(name, sequences, lengths)
        inside = frame_mask(batch, lengths)
        return batch.flatten(0, 1) if lengths is None else batch[inside], inside.sum(1)
    parts = _parts(name, sequences, lengths)
    return torch.cat(parts), torch.tensor([len(part) for part in parts], device=parts[0].device)


def frame_mask(batch: Tensor, lengths: Lengths) -> Tensor:
    """Return which frames [B, T] of a batch [B, T, ...] lie within their lengths."""
    size, frames = batch.shape[:2]
    if lengths is None:
        return batch.new_ones(size, frames, dtype=torch.bool)
    lengths = as_indices("lengths", lengths)
    check_shape("lengths", lengths, (size,))
    if can_inspect(lengths):
        check_range("lengths", lengths, 0, frames)
    return torch.arange(frames, device=batch.device) < lengths.to(batch.device, non_blocking=True)[:, None]


def present(batch: Tensor) -> Tensor:
    """Return which frames [B, T] are not missing. A missing frame is all NaN, or a negative symbol."""
    if batch.is_floating_point():
        return ~batch.isnan().flatten(2).all(2)
    return batch >= 0 if batch.ndim == 2 else frame_mask(batch, None)


def blanked(batch: Tensor, keep: Tensor) -> Tensor:
    """Return the batch with zeros outside the frames `keep` [B, T]."""
    return _where(keep, batch, batch.new_zeros(()))


def padding_value(emissions: nn.Module) -> float | None:
    """What the emissions see in place of padding and missing frames. None stands for a real frame.

    Layers that read neighbouring frames get zeros, as a real frame would leak into the scores beside it.
    """
    if hasattr(emissions, "padding_value"):
        return cast(float | None, emissions.padding_value)
    return 0 if any(isinstance(layer, _READS_NEIGHBOURS) for layer in emissions.modules()) else None


def filled(batch: Tensor, keep: Tensor, value: float | None = None) -> Tensor:
    """Return features that emissions can score throughout: `value` outside the frames `keep` [B, T], or a real frame.

    Those frames' scores are dropped, but a backward pass multiplies their derivatives by zero, which gives NaN wherever
    a frame lies outside the emissions' support. Only the data is sure to lie inside it. So each sequence repeats its
    first kept frame, and one that has none repeats the batch's.
    """
    if value is not None or keep.numel() == 0:
        return _where(keep, batch, batch.new_full((), 0 if value is None else value))
    size, frames = keep.shape
    any_kept, first = keep.max(1)
    first = first + frames * torch.arange(size, device=keep.device)
    first = first.where(any_kept, keep.flatten().max(0).indices)
    stand_ins = batch.flatten(0, 1).index_select(0, first).unsqueeze(1)
    return _where(keep, batch, stand_ins.where(any_kept.any(), batch.new_zeros(())))


def _where(keep: Tensor, batch: Tensor, otherwise: Tensor) -> Tensor:
    return batch.where(keep.view(*keep.shape, *[1] * (batch.ndim - 2)), otherwise)


def check_finite(frames: Tensor, lengths: Tensor) -> bool:
    """Require that each of the packed frames is finite or missing, and return whether any is missing."""
    if frames.is_floating_point() and frames.sum().abs() < inf:
        return False
    seen = present(frames[None])[0]
    bad = (seen & ~frames.isfinite().view(len(frames), -1).all(1)).nonzero()
    if len(bad):
        ends = lengths.cumsum(0)
        sequence = int((ends <= bad[0]).sum())
        raise ValueError(
            f"features must be finite, but frame {int(bad[0] - (ends - lengths)[sequence])} of sequence {sequence} is "
            "infinite or partly NaN. To mark a frame as missing, set all of it to NaN"
        )
    return not seen.all()


def check_label_lengths(labels: Sequence, lengths: Tensor) -> None:
    if len(labels) != len(lengths):
        raise ValueError(f"labels must have an entry for each of the {len(lengths)} sequences, got {len(labels)}")
    for number, (sequence, length) in enumerate(zip(labels, lengths.tolist(), strict=True)):
        if len(sequence) != length:
            raise ValueError(f"sequence {number} has {length} frames, but {len(sequence)} labels")


def _parts(name: str, sequences: Sequence, lengths: Lengths) -> list[Tensor]:
    if lengths is not None:
        raise ValueError(f"lengths go with a padded tensor, but {name} is a list, whose sequences have their own")
    parts = [as_tensor(sequence) for sequence in sequences]
    if not parts:
        raise ValueError(f"{name} must hold at least one sequence, got none")
    # An empty list has no type of its own.
    dtype = reduce(torch.promote_types, {part.dtype for part in parts if part.numel()} or {parts[0].dtype})
    parts = [part.to(dtype) for part in parts]
    _check_batch(name, parts[0].expand(len(parts), *parts[0].shape))
    for number, part in enumerate(parts):
        if part.ndim == 0 or part.shape[1:] != parts[0].shape[1:]:
            raise ValueError(
                f"{name} must differ only in length, but sequence 0 has shape {list(parts[0].shape)} and "
                f"sequence {number} has {list(part.shape)}"
            )
    return parts


def _check_batch(name: str, batch: Tensor) -> None:
    if batch.ndim < (3 if batch.is_floating_point() else 2):
        raise ValueError(
            f"{name} must be a batch of floats [B, T, D] or integers [B, T], got {batch.dtype} {list(batch.shape)}. "
            "Write x[None] for one sequence, and x[..., None] for one number a frame"
        )
