"""Long pauses. Levels and means are taken over a few seconds, so in one they would make room tone look like speech."""

import torch
import torch.nn.functional as F
from torch import Tensor

from avsr_torch.features.signal import FRAME_RATE

_SHORTEST = 2 * FRAME_RATE
_KEPT = 7 * FRAME_RATE // 10  # frames of a pause that stay beside the speech, as around a sentence that was cut out
_STEADY = 10.0  # decibels from a pause's median level up to its loudest frame; speech has more
_QUIET = 15.0  # decibels from there up to the loudest frame yet, so that speech drowned in noise is no pause
_AHEAD = 30 * FRAME_RATE  # how far that frame may lie ahead, since a recording may begin with a pause


def inside_pauses(frames: Tensor) -> Tensor:
    """Which of the sound's `frames` [T, samples] lie deep in a stretch that is long, steady and quiet."""
    if len(frames) < _SHORTEST:
        return frames.new_zeros(len(frames), dtype=torch.bool)
    # Differences, so that neither an offset nor rumble counts.
    levels = 10 * frames.diff().square().mean(1).clamp(min=torch.finfo(frames.dtype).tiny).log10()
    windows = levels.unfold(0, _SHORTEST, 1)
    loudest = windows.amax(1)
    ahead = (torch.arange(len(windows), device=frames.device) + _AHEAD).clamp(max=len(levels) - 1)
    starts = (loudest < windows.median(1).values + _STEADY) & (loudest < levels.cummax(0).values[ahead] - _QUIET)
    paused = F.pad(starts, (_SHORTEST - 1,) * 2).unfold(0, _SHORTEST, 1).any(1)
    return F.pad(paused, (_KEPT,) * 2, value=True).unfold(0, 2 * _KEPT + 1, 1).all(1)
