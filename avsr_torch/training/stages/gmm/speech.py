"""Where the speech is, in clips that are mostly pause. From a flat start, their words would learn the room."""

from collections.abc import Mapping, Sequence
from statistics import median

import torch
from torch import nn

from avsr_torch.data.media import Clip, Recording
from avsr_torch.features.signal import FRAME_RATE
from avsr_torch.training.data.corpus import Batch, Example
from avsr_torch.training.running.runner import Batches, Runner

_RATE = 8000
_SMOOTHED = 5  # frames
_DEPTH = 50.0  # decibels under the peak; the pause counts as no quieter
_MARGIN = 30  # frames, which hold any faint consonant and enough of the pause to learn silence from
_PROBED, _AT_ONCE = 32, 16
_MOSTLY_PAUSE = 0.4  # the share of a clip that speech stays under


def speech_spans(examples: Sequence[Example], runner: Runner) -> dict[Clip, tuple[int, int]]:
    """Each clip's first and last loud frame. Empty where the usual clip has too little pause for that to matter."""
    lengths = {example.utterance.clip: example.length for example in examples}

    def spans(clips: list[Clip]) -> dict[Clip, tuple[int, int]]:
        groups = [clips[first : first + _AT_ONCE] for first in range(0, len(clips), _AT_ONCE)]
        batches = Batches(groups, lambda group: [_loud_frames(clip) for clip in group])
        found = runner.total("finding the speech", nn.Module(), batches, lambda batch: {"spans": list(batch)})
        return {clip: (first, last) for clip, (first, last) in zip(clips, found["spans"], strict=True)}

    probed = spans(list(lengths)[:: len(lengths) // _PROBED + 1])
    share = median((last - first) / lengths[clip] for clip, (first, last) in probed.items())
    return spans(list(lengths)) if share < _MOSTLY_PAUSE else {}


def near_speech(batches: Batches, stream: str, spans: Mapping[Clip, tuple[int, int]]) -> Batches:
    """`batches` in which `stream` is invalid far from each clip's span."""

    def load(examples: Sequence[Example]) -> Batch:
        batch: Batch = batches.load(examples)
        for valid, example in zip(batch.observations.valid[stream], examples, strict=True):
            if span := spans.get(example.utterance.clip):
                valid[: max(span[0] - _MARGIN, 0)] = valid[span[1] + _MARGIN :] = False
        return batch

    return Batches(batches.groups, load)


def _loud_frames(clip: Clip) -> tuple[int, int]:
    """Loud is nearer to the peak than to the pauses."""
    sound, hop = Recording(clip).sound(_RATE), _RATE // FRAME_RATE
    power = nn.functional.pad(sound, (0, -len(sound) % hop)).view(-1, hop).var(1)
    power = nn.functional.avg_pool1d(power[None], _SMOOTHED, 1, _SMOOTHED // 2)[0]
    levels = 10 * power.clamp(min=torch.finfo(power.dtype).tiny).log10()
    pause = levels.kthvalue(len(levels) // 10 + 1).values.clamp(min=levels.max() - _DEPTH)
    loud = (levels >= (pause + levels.max()) / 2).nonzero()
    return int(loud[0]), int(loud[-1])
