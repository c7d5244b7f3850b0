"""From sound and pictures to feature vectors."""

from avsr_torch.features.protocols import AudioFeature, AudioSource, LipFeature, Source
from avsr_torch.features.signal import FRAME_RATE, Signal
from avsr_torch.features.stream import Stream

__all__ = ["FRAME_RATE", "AudioFeature", "AudioSource", "LipFeature", "Signal", "Source", "Stream"]
