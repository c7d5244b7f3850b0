"""Audio features."""

from avsr_torch.features.audio.mfcc import MFCC
from avsr_torch.features.audio.source import SoundSource

__all__ = ["MFCC", "SoundSource"]
