"""Audio features."""

from avsr_torch.features.audio.log_mel import LogMel
from avsr_torch.features.audio.mfcc import MFCC
from avsr_torch.features.audio.plp import PLP
from avsr_torch.features.audio.source import SoundSource

__all__ = ["MFCC", "PLP", "LogMel", "SoundSource"]
