"""A batch of clips' features, on one clock."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from avsr_torch.emissions.transforms import transformed
from avsr_torch.features import Signal, Source

_CODEC_PADDING = 25  # frames of digital silence that an encoder may add to whole sound


def adapted(stream: str) -> str:
    """The name of a stream's features under each speaker's transform. No stream has a dot in its own."""
    return f"{stream}.adapted"


class Observations(NamedTuple):
    """A stream is invalid past its own end, which may come before the clip's."""

    features: dict[str, Tensor]  # [B, T, D]
    valid: dict[str, Tensor]  # [B, T]
    lengths: Tensor  # [B]

    @classmethod
    def collate(cls, clips: Sequence[Mapping[str, Signal]], lengths: Sequence[int] | None = None) -> "Observations":
        """Pad each clip's streams, as `Stream` returns them. By default a clip is as long as its longest stream."""
        lengths = lengths or [max(len(signal.valid) for signal in clip.values()) for clip in clips]
        features, valid = {}, {}
        for name, (values, _, mask) in clips[0].items():
            features[name] = values.new_zeros(len(clips), max(*lengths, 1), values.shape[1])
            valid[name] = mask.new_zeros(features[name].shape[:2])
            for row, clip in enumerate(clips):
                features[name][row, : len(clip[name].valid)] = clip[name].values
                valid[name][row, : len(clip[name].valid)] = clip[name].valid
        return cls(features, valid, torch.tensor(lengths, device=next((mask.device for mask in valid.values()), None)))

    def between(self, start: int, end: int) -> "Observations":
        """The frames from `start` up to `end`, as far as there are any."""
        features, valid = ({name: tensor[:, start:end] for name, tensor in each.items()} for each in self[:2])
        return Observations(features, valid, (self.lengths.clamp(max=end) - start).clamp(min=0))

    def with_transforms(self, stream: str, transforms: Sequence[Tensor | None]) -> "Observations":
        """With the features `adapted(stream)` too. Those of a clip that has no transform are the same, and invalid."""
        if all(each is None for each in transforms):
            return self
        features, valid = self.features[stream].clone(), self.valid[stream].clone()
        for frames, known, transform in zip(features, valid, transforms, strict=True):
            if transform is None:
                known.fill_(False)
            else:
                frames.copy_(transformed(frames, transform.to(frames)))
        name = adapted(stream)
        return Observations(self.features | {name: features}, self.valid | {name: valid}, self.lengths)

    def to(self, device: torch.device | str) -> "Observations":
        features, valid = ({name: tensor.to(device) for name, tensor in each.items()} for each in self[:2])
        return Observations(features, valid, self.lengths.to(device))


def sounding(sound: Tensor, hop: int) -> Tensor:
    """Which of its frames of `hop` samples are not digital silence."""
    return torch.nn.functional.pad(sound, (0, -len(sound) % hop)).view(-1, hop).any(1)


def describe_gap(source: Source, signal: Signal) -> str | None:
    """What a clip lacks of one stream, for its user to read, or None."""
    return describe_lack(source, len(signal.valid), int((~signal.valid).sum()))


def describe_lack(source: Source, frames: int, missing: int) -> str | None:
    """The same, from the number of the stream's frames and of those that are invalid."""
    if frames == 0:
        return f"has {source.lack}" if source.medium == "array" else f"has no {source.medium}"
    if missing == frames or missing > (_CODEC_PADDING if source.medium == "audio" else 0):
        return f"{source.lack} in {'any' if missing == frames else missing} of its {frames} {source.medium} frames"
    return None
