"""Every corruption and augmentation, with one class for each effect.

An instance corrupts media, before features are extracted, and names its `stream`. An audio one maps
`(sound [N], rate, generator)` to a sound, and a video one maps `(pieces, generator)` to pieces, lazily. All that is
random comes from the CPU generator, so a seed gives the same result on every device.

Some effects can also be applied to cached features, as in `Echo.on_features(probability=0.2, seconds=(0.2, 0.8))`.
The networks are trained with those: see `features.py`.
"""

from avsr_torch.augment.features import FrequencyMask, FrequencyWarp, TimeMask
from avsr_torch.augment.mpeg4 import Mpeg4
from avsr_torch.augment.noise import Babble, Bursts, ColouredNoise, FileNoise, WhiteNoise
from avsr_torch.augment.picture import Blotches, Blur, CoveredMouth, RandomAffine
from avsr_torch.augment.sound import Clipping, Echo, PadSilence, room_response
from avsr_torch.augment.timing import DroppedFrames, Freeze, Shift

__all__ = [
    "Babble",
    "Blotches",
    "Blur",
    "Bursts",
    "Clipping",
    "ColouredNoise",
    "CoveredMouth",
    "DroppedFrames",
    "Echo",
    "FileNoise",
    "Freeze",
    "FrequencyMask",
    "FrequencyWarp",
    "Mpeg4",
    "PadSilence",
    "RandomAffine",
    "Shift",
    "TimeMask",
    "WhiteNoise",
    "room_response",
]
