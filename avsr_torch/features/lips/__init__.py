"""Finding the mouth and measuring the lips."""

from avsr_torch.features.lips.face import FaceDetector, FixedFace
from avsr_torch.features.lips.mouth import Mouth
from avsr_torch.features.lips.pixels import Pixels
from avsr_torch.features.lips.source import LipSource
from avsr_torch.features.lips.tracking import MouthTracker

__all__ = ["FaceDetector", "FixedFace", "LipSource", "Mouth", "MouthTracker", "Pixels"]
