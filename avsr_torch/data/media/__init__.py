"""Sound and pictures from files, pipes and tensors."""

from avsr_torch.data.frames import Frames
from avsr_torch.data.media.encoding import write_media
from avsr_torch.data.media.recording import Clip, FeatureArray, Recording

__all__ = ["Clip", "FeatureArray", "Frames", "Recording", "write_media"]
