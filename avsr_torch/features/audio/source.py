"""From a recording to measurements of its sound."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from avsr_torch.data.media import Recording
from avsr_torch.features.audio.pauses import inside_pauses
from avsr_torch.features.signal import FRAME_RATE, Signal, clock


class SoundSource(nn.Module):
    """Joins `measures`: modules, with attributes `rate` and `dim`, that map sound `[N]` to `[T, dim]` on the clock.

    Frames of digital silence are invalid: no microphone gives them, so the sound is muted or missing there. So is
    the inside of a pause of two seconds or more.
    """

    medium = "audio"
    lack = "no sound"

    def __init__(self, measures: Mapping[str, Any]) -> None:
        super().__init__()
        rates = {measure.rate for measure in measures.values()}
        if len(rates) != 1:
            raise ValueError(f"expected the measures of one stream to share a sample rate, got {sorted(rates)}")
        self.measures = nn.ModuleDict(measures)
        self.rate: int = rates.pop()
        self.dims: dict[str, int] = {name: measure.dim for name, measure in measures.items()}

    def prepare(self) -> None:
        """Nothing pretrained is needed."""

    def forward(self, recording: Recording) -> Signal:
        if not recording.has_audio or not len(sound := recording.sound(self.rate)):
            return Signal.empty(sum(self.dims.values()))
        sound = sound.to(next(self.buffers(), sound).device)
        values = torch.cat([measure(sound) for measure in self.measures.values()], 1)
        hop = self.rate // FRAME_RATE
        frames = nn.functional.pad(sound, (0, -len(sound) % hop)).view(-1, hop)
        valid = frames.ne(0).any(1) & ~inside_pauses(frames)
        return Signal(values, clock(len(values), values.device), valid)
