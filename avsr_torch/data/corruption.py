"""The corruptions of `avsr_torch.augment`, under their released path."""

from avsr_torch.augment import (
    Blur,
    Bursts,
    Clipping,
    CoveredMouth,
    DroppedFrames,
    Echo,
    FileNoise,
    Freeze,
    Mpeg4,
    Shift,
    WhiteNoise,
    room_response,
)

__all__ = [
    "Blur",
    "Bursts",
    "Clipping",
    "CoveredMouth",
    "DroppedFrames",
    "Echo",
    "FileNoise",
    "Freeze",
    "Mpeg4",
    "Shift",
    "WhiteNoise",
    "room_response",
]
