"""The settings of sub-word models."""

from dataclasses import dataclass

from avsr_torch.errors import InputError

# Chosen on the dev sets of AN4 and LibriSpeech: 650 tied states from 40 minutes of speech, and 2,300 from 5 hours.
_LEAVES, _LEAVES_POWER = 0.4, 0.6
_FRAMES_PER_GAUSSIAN, _MOST_MIXTURES = 75, 32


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
        return self.leaves or round(_LEAVES * frames**_LEAVES_POWER)


def affordable_mixtures(frames: int, leaves: int) -> int:
    """Gaussians a state."""
    return min(max(round(frames / leaves / _FRAMES_PER_GAUSSIAN), 1), _MOST_MIXTURES)
