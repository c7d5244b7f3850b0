"""The settings of sub-word models."""

import math
from dataclasses import dataclass

from avsr_torch.errors import InputError

_LEAVES_PER_ROOT_FRAME = 1.4  # 700 tied states from 40 minutes of speech, and 2,000 from 5 hours
_FRAMES_PER_GAUSSIAN, _MOST_MIXTURES = 60, 32


@dataclass(frozen=True)
class SubwordSettings:
    """See `conf/model/gmm.yaml`."""

    leaves: int | None = None
    fewest_frames: int = 50
    speaker_adaptive: bool = True

    def __post_init__(self) -> None:
        if not all(type(each) is int and each > 0 for each in (self.fewest_frames, *{self.leaves} - {None})):
            raise InputError(f"model.subwords needs leaves and fewest_frames from 1 up, got {self}")

    def leaves_for(self, frames: int) -> int:
        return self.leaves or round(_LEAVES_PER_ROOT_FRAME * math.sqrt(frames))


def affordable_mixtures(frames: int, leaves: int) -> int:
    """Gaussians a state."""
    return min(max(round(frames / leaves / _FRAMES_PER_GAUSSIAN), 1), _MOST_MIXTURES)
