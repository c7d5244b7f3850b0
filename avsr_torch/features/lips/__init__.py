"""Finding the mouth and extracting features of the lips."""

from avsr_torch.features.lips.contour import LipContours
from avsr_torch.features.lips.face import FaceDetector, FixedFace
from avsr_torch.features.lips.geometry import LipGeometry
from avsr_torch.features.lips.mouth import Mouth
from avsr_torch.features.lips.outline import Lips
from avsr_torch.features.lips.pixels import Pixels
from avsr_torch.features.lips.shape import LipProfiles, LipShape
from avsr_torch.features.lips.source import LipSource
from avsr_torch.features.lips.tracking import MouthTracker

__all__ = [
    "FaceDetector",
    "FixedFace",
    "LipContours",
    "LipGeometry",
    "LipProfiles",
    "LipShape",
    "LipSource",
    "Lips",
    "Mouth",
    "MouthTracker",
    "Pixels",
]
