"""From a recording to features of the lips."""

from collections.abc import Mapping
from typing import cast

import torch
from torch import nn

from avsr_torch.data.media import Recording
from avsr_torch.features.checks import check_module, checked_frames
from avsr_torch.features.lips.mouth import Mouth
from avsr_torch.features.lips.tracking import MouthTracker
from avsr_torch.features.protocols import LipFeature, PictureFeature, UsesColour, UsesContours
from avsr_torch.features.signal import Signal


class LipSource(nn.Module):
    """Tracks the mouth and joins the features `measures`, with only one piece of the video in memory at a time.

    A feature whose `needs_contours` is true is also given what `contours` found. If every feature's `needs_colour` is
    false, crops are grey, which is faster.
    """

    medium = "video"
    lack = "no face"

    def __init__(
        self, tracker: MouthTracker, measures: Mapping[str, LipFeature], contours: nn.Module | None = None
    ) -> None:
        super().__init__()
        features = list(measures.values())
        for feature in features:
            check_module(feature, "a lip feature", "dim")
        self.tracker = tracker
        self.measures = cast(Mapping[str, LipFeature], nn.ModuleDict(cast(Mapping[str, nn.Module], measures)))
        self.contours = contours
        self.dims: dict[str, int] = {name: feature.dim for name, feature in measures.items()}
        self._on_contours = {
            name for name, each in measures.items() if isinstance(each, UsesContours) and each.needs_contours
        }
        if self._on_contours and contours is None:
            raise ValueError(f"the measures {sorted(self._on_contours)} need `contours`, which is None")
        self.grey = contours is None and all(
            isinstance(each, UsesColour) and not each.needs_colour for each in features
        )
        only = features[0] if len(features) == 1 else None
        self.picture = (only.height, only.width) if isinstance(only, PictureFeature) else None

    def prepare(self) -> None:
        """Fetch the face detector's pretrained weights."""
        self.tracker.prepare()

    def forward(self, recording: Recording) -> Signal:
        mouths = self.tracker.track(recording.frames() if recording.has_video else [], grey=self.grey)
        return Signal.cat([self.extract(mouth) for mouth in mouths], sum(self.dims.values()))

    def extract(self, mouth: Mouth) -> Signal:
        """The features of one piece of what the tracker gives."""
        lips = None if self.contours is None else self.contours(mouth)
        parts = []
        for name, feature in self.measures.items():
            values = feature(mouth, lips) if name in self._on_contours else feature(mouth)
            parts.append(checked_frames(feature, values, feature.dim, len(mouth.times)))
        return Signal(torch.cat(parts, 1), mouth.times, mouth.valid).to(parts[0].device)
