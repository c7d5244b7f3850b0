"""What the recogniser sees in a recording, in the displayed picture's pixels."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from avsr_torch.data.media import Recording
from avsr_torch.features.lips import FaceDetector, LipContours, LipGeometry, Mouth, MouthTracker
from avsr_torch.features.lips.mouth import CROP


class Inspection(NamedTuple):
    """One row for each frame of video. Points are (x, y), with the top-left pixel's centre at (0, 0).

    Attributes:
        times, valid, eyes, to_frame: as in `Mouth`.
        outer, inner: the contours, [T, 40, 2], in the order of `Lips`.
        geometry: `LipGeometry`'s measurements, [T, 7].
    """

    times: Tensor
    valid: Tensor
    eyes: Tensor
    to_frame: Tensor
    outer: Tensor
    inner: Tensor
    geometry: Tensor

    def records(self) -> Iterator[dict[str, Any]]:
        """Each frame as plain JSON values. One that is not valid has no points."""
        for index, (time, valid) in enumerate(zip(self.times.tolist(), self.valid.tolist(), strict=True)):
            eyes, outer_lip = (
                points[index].double().round(decimals=2).tolist() if valid else None
                for points in (self.eyes, self.outer)
            )
            yield {"time": round(time, 6), "valid": valid, "eyes": eyes, "outer_lip": outer_lip}


class Inspector:
    """Runs the visual front end, which needs no trained model.

    Args:
        mouth_crops: the pictures show only a mouth, so no face is looked for.
        contours: the default is `LipContours()`.
    """

    def __init__(self, mouth_crops: bool = False, contours: LipContours | None = None) -> None:
        self._tracker = MouthTracker(None if mouth_crops else FaceDetector())
        self._contours, self._geometry = contours or LipContours(), LipGeometry()

    def __call__(self, recording: Recording) -> Inspection:
        """No picture is kept, and a recording without video gives no rows."""
        pieces = [self.measure(mouth) for mouth in self.mouths(recording)] or [self.measure(_no_frames())]
        return Inspection(*(torch.cat(field) for field in zip(*pieces, strict=True)))

    def mouths(self, recording: Recording) -> Iterator[Mouth]:
        """The tracked mouth regions, piece by piece."""
        return self._tracker.track(recording.frames() if recording.has_video else [])

    def measure(self, mouth: Mouth) -> Inspection:
        """The rows for one piece."""
        lips = self._contours(mouth)
        outer, inner = (to_picture(points, mouth.to_frame) for points in (lips.outer, lips.inner))
        return Inspection(
            mouth.times, mouth.valid, mouth.eyes, mouth.to_frame, outer, inner, self._geometry(mouth, lips)
        )


def to_picture(points: Tensor, to_frame: Tensor) -> Tensor:
    """Where `to_frame` [..., 2, 3] takes a crop's `points` [..., N, 2]."""
    return points @ to_frame[..., :2].mT + to_frame[..., None, :, 2]


def _no_frames() -> Mouth:
    times, valid = torch.zeros(0, dtype=torch.float64), torch.zeros(0, dtype=torch.bool)
    return Mouth(times, valid, torch.zeros(0, 2, 2), torch.zeros(0, 3, CROP.height, CROP.width), torch.zeros(0, 2, 3))
