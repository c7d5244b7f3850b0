"""Seeded damage to sound and pictures.

Each corruption names its `stream`. An audio one maps `(sound [N], rate, generator)` to a sound of the same length.
A video one maps `(pieces, generator)` to pieces, lazily. All that is random comes from the CPU generator, so a seed
gives the same damage on every device.
"""

from avsr_torch.augment.mpeg4 import Mpeg4
from avsr_torch.augment.picture import Blotches, Blur, CoveredMouth, DroppedFrames, Freeze, Shift
from avsr_torch.augment.sound import (
    Babble,
    Bursts,
    Clipping,
    ColouredNoise,
    Echo,
    FileNoise,
    Surround,
    WhiteNoise,
    room_response,
)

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
    "Mpeg4",
    "Shift",
    "Surround",
    "WhiteNoise",
    "room_response",
]
