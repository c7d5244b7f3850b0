"""The training data of `HMM.fit`, in batches."""

from typing import NamedTuple

import torch
from torch import Tensor

from avsr_torch.hmm.batch import Lengths
from avsr_torch.hmm.checks import as_indices, as_tensor, check_range, check_shape
from avsr_torch.hmm.model_inputs import (
    Sequences,
    check_finite,
    check_label_lengths,
    filled,
    frame_mask,
    packed,
    present,
)
from avsr_torch.hmm.model_layout import check_has_transitions, check_not_a_column

_BATCH_CELLS = 2**22  # frames x states


class Batch(NamedTuple):
    members: Tensor  # [B]: the sequences' places in the corpus
    features: Tensor  # [B, T, ...], finite throughout
    lengths: Tensor  # [B]
    seen: Tensor | None  # [B, T]: the frames that are not missing; None where none is
    labels: Tensor | None


class Corpus:
    """Checked training sequences, held without padding."""

    def __init__(self, features: Sequences, lengths: Lengths, labels: Sequences | None, num_states: int) -> None:
        check_not_a_column(features, lengths)
        frames, self.lengths = packed("features", features, lengths)
        self.frames, self.num_states = frames.detach(), num_states
        self.seen = present(self.frames[None])[0] if check_finite(self.frames, self.lengths) else None
        self.num_frames = len(frames) if self.seen is None else int(self.seen.sum())
        if self.num_frames == 0:
            raise ValueError("features must hold at least one frame that is not missing, got none")
        if lengths is None:
            check_has_transitions(frames, self.lengths)
        self.labels = None if labels is None else self._packed_labels(labels)

    def batches(self) -> list[Batch]:
        """Sequences of like length together, so that padding never doubles the work and memory stays bounded."""
        lengths, order = self.lengths.sort(descending=True, stable=True)
        starts = (self.lengths.cumsum(0) - self.lengths)[order]
        batches, first = [], 0
        while first < len(order) and (longest := int(lengths[first])):
            most = max(_BATCH_CELLS // (longest * self.num_states), 2 * torch.get_num_threads())
            part = slice(first, min(first + most, int((2 * lengths > longest).sum())))
            batches.append(self._batch(order[part], starts[part], lengths[part], longest))
            first = part.stop
        return batches

    def known_states(self, in_order: bool) -> Tensor:
        """Each frame's label [N]. Where there is none: -1, or with `in_order` an even share of its sequence."""
        states = torch.full((len(self.frames),), -1, device=self.lengths.device)
        if in_order:
            starts = (self.lengths.cumsum(0) - self.lengths).repeat_interleave(self.lengths)
            time = torch.arange(len(states), device=states.device) - starts
            states = time * self.num_states // self.lengths.clamp(min=self.num_states).repeat_interleave(self.lengths)
        if self.labels is None:
            return states
        if self.labels.dtype == torch.bool:
            return self.labels.byte().argmax(1).where(self.labels.sum(1) == 1, states)
        return self.labels.where(self.labels >= 0, states)

    def _batch(self, members: Tensor, starts: Tensor, lengths: Tensor, longest: int) -> Batch:
        shape, start = (len(members), longest), int(starts[0])
        index: Tensor | slice = slice(start, start + len(members) * longest)
        if lengths[-1] < longest or (starts.diff() != longest).any():  # otherwise the frames need no copy
            index = (
                starts[:, None] + torch.arange(longest, device=starts.device).minimum(lengths[:, None] - 1)
            ).flatten()
        features = self.frames[index].unflatten(0, shape)
        seen, labels = (None if x is None else x[index].unflatten(0, shape) for x in (self.seen, self.labels))
        return Batch(members, features if seen is None else filled(features, seen), lengths, seen, labels)

    def _packed_labels(self, labels: Sequences) -> Tensor:
        if isinstance(labels, list | tuple):
            check_label_lengths(labels, self.lengths)
            values = packed("labels", labels, None)[0]
        else:
            values = as_tensor(labels)
            if values.ndim < 2 or len(values) != len(self.lengths) or values.shape[1] < self.lengths.max():
                expected = f"{len(self.lengths)} sequences of up to {int(self.lengths.max())} frames"
                raise ValueError(f"labels must cover {expected}, got shape {list(values.shape)}")
            values = values[frame_mask(values, self.lengths)]
        values = values.to(self.frames.device)
        if values.dtype == torch.bool:
            check_shape("a frame's boolean labels", values[0], (self.num_states,))
            return values
        values = as_indices("labels", values)
        check_shape("a frame's integer label", values[0], ())
        check_range("labels", values.clamp(min=0), 0, self.num_states - 1)
        return values
