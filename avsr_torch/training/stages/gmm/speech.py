"""Where the speech is, in clips that are mostly pause. From a flat start, their words would learn the room."""

from collections.abc import Sequence
from statistics import median

import torch
from torch import nn

from avsr_torch.data.media import Clip, Recording
from avsr_torch.features.signal import FRAME_RATE
from avsr_torch.training.data.batches import Batches
from avsr_torch.training.data.examples import Batch, Example
from avsr_torch.training.running.passes import for_each_item

_RATE = 8000
_SMOOTHED = 5  # frames
_DEPTH = 50.0  # decibels under the peak; the pause counts as no quieter
_MARGIN = 30  # frames, which hold any faint consonant and enough of the pause to learn silence from
_PROBED, _AT_ONCE = 32, 16
_MOSTLY_PAUSE = 0.4  # the share of a clip that speech stays under


def near_speech(batches: Batches, examples: Sequence[Example], stream: str) -> Batches:
    """The `batches` of `examples`, with `stream` invalid far from the speech if the usual clip is mostly pause."""
    probed = examples[:: len(examples) // _PROBED + 1]
    shares = [(last - first) / each.length for each, (first, last) in zip(probed, _spans(probed), strict=True)]
    if median(shares) >= _MOSTLY_PAUSE:
        return batches
    spans = _spans(examples)

    def load(indices: Sequence[int]) -> Batch:
        batch: Batch = batches.load(indices)
        for valid, (first, last) in zip(batch.observations.valid[stream], (spans[i] for i in indices), strict=True):
            valid[: max(first - _MARGIN, 0)] = valid[last + _MARGIN :] = False
        return batch

    return Batches(batches.groups, load)


def _spans(examples: Sequence[Example]) -> list[tuple[int, int]]:
    """Each clip's first and last loud frame."""
    groups = [range(len(examples))[first : first + _AT_ONCE] for first in range(0, len(examples), _AT_ONCE)]
    batches = Batches(groups, lambda group: [_loud_frames(examples[index].utterance.clip) for index in group])
    return for_each_item("finding the speech", batches, list)


def _loud_frames(clip: Clip) -> tuple[int, int]:
    """Loud is nearer to the peak than to the pauses."""
    sound, hop = Recording(clip).sound(_RATE), _RATE // FRAME_RATE
    power = nn.functional.pad(sound, (0, -len(sound) % hop)).view(-1, hop).var(1)
    power = nn.functional.avg_pool1d(power[None], _SMOOTHED, 1, _SMOOTHED // 2)[0]
    levels = 10 * power.clamp(min=torch.finfo(power.dtype).tiny).log10()
    pause = levels.kthvalue(len(levels) // 10 + 1).values.clamp(min=levels.max() - _DEPTH)
    loud = (levels >= (pause + levels.max()) / 2).nonzero()
    return int(loud[0]), int(loud[-1])
