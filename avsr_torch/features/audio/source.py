"""From a recording to features of its sound."""

from collections.abc import Mapping
from itertools import chain
from typing import cast

import torch
from torch import Tensor, nn

from avsr_torch.data.media import Recording
from avsr_torch.features.audio.framing import Framing
from avsr_torch.features.audio.pauses import inside_pauses
from avsr_torch.features.protocols import AudioFeature
from avsr_torch.features.signal import FRAME_RATE, Signal, clock


class SoundSource(nn.Module):
    """Joins the features `measures`, each resampled from its own frame rate to the common clock.

    Frames of digital silence are invalid: no microphone gives them, so the sound is muted or missing there. So is
    the inside of a pause of two seconds or more.
    """

    medium = "audio"
    lack = "no sound"

    def __init__(self, measures: Mapping[str, AudioFeature]) -> None:
        super().__init__()
        self._framings = {name: Framing.of(feature) for name, feature in measures.items()}
        rates = {feature.rate for feature in measures.values()}
        if len(rates) != 1:
            found = ", ".join(f"{type(feature).__name__} at {feature.rate}" for feature in measures.values())
            raise ValueError(f"expected the measures of one stream to share a sample rate, got {found or 'none'}")
        self.measures = cast(Mapping[str, AudioFeature], nn.ModuleDict(cast(Mapping[str, nn.Module], measures)))
        self.rate: int = rates.pop()
        self.dims: dict[str, int] = {name: feature.dim for name, feature in measures.items()}

    def prepare(self) -> None:
        """Nothing pretrained is needed."""

    def forward(self, recording: Recording) -> Signal:
        if not recording.has_audio or not len(sound := recording.sound(self.rate)):
            return Signal.empty(sum(self.dims.values()))
        sound = sound.to(next(chain(self.buffers(), self.parameters()), sound).device)
        values = self.extract(sound)
        hop = self.rate // FRAME_RATE
        frames = nn.functional.pad(sound, (0, -len(sound) % hop)).view(-1, hop)
        valid = frames.ne(0).any(1) & ~inside_pauses(frames)
        return Signal(values, clock(len(values), values.device), valid)

    def extract(self, sound: Tensor) -> Tensor:
        """Sound `[N]` at `rate` to features `[T, D]` on the common clock."""
        return torch.cat([self._framings[name].on_clock(each, sound) for name, each in self.measures.items()], 1)
