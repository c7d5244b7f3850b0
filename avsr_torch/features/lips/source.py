"""From a recording to measurements of the lips."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from avsr_torch.data.media import Recording
from avsr_torch.features.lips.mouth import Mouth
from avsr_torch.features.lips.tracking import MouthTracker
from avsr_torch.features.signal import Signal


class LipSource(nn.Module):
    """Tracks the mouth and joins `measures`, piece by piece, so that no more than one piece of video is in memory.

    A measure is a module with an attribute `dim` that maps a `Mouth` to `[T, dim]`. One whose attribute
    `needs_contours` is true is also given what `contours` found. If every measure's `needs_colour` is false, crops
    are grey, which is faster.
    """

    medium = "video"
    lack = "no face"

    def __init__(self, tracker: MouthTracker, measures: Mapping[str, Any], contours: nn.Module | None = None) -> None:
        super().__init__()
        self.tracker, self.measures, self.contours = tracker, nn.ModuleDict(measures), contours
        self.dims: dict[str, int] = {name: measure.dim for name, measure in measures.items()}
        self._on_contours = {name for name, measure in measures.items() if getattr(measure, "needs_contours", False)}
        if self._on_contours and contours is None:
            raise ValueError(f"the measures {sorted(self._on_contours)} need `contours`, which is None")
        self.grey = contours is None and not any(getattr(each, "needs_colour", True) for each in measures.values())

    def prepare(self) -> None:
        """Fetch the face detector's pretrained weights."""
        self.tracker.prepare()

    def forward(self, recording: Recording) -> Signal:
        mouths = self.tracker.track(recording.frames() if recording.has_video else [], grey=self.grey)
        return Signal.cat([self.measure(mouth) for mouth in mouths], sum(self.dims.values()))

    def measure(self, mouth: Mouth) -> Signal:
        """The measurements of one piece of what the tracker gives."""
        lips = None if self.contours is None else self.contours(mouth)
        parts = [
            measure(mouth, lips) if name in self._on_contours else measure(mouth)
            for name, measure in self.measures.items()
        ]
        return Signal(torch.cat(parts, 1), mouth.times, mouth.valid).to(parts[0].device)
