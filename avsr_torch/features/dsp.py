"""The signal processing that is taken from torchaudio, which works whichever build of torch is installed."""

import sys
from importlib import import_module

try:
    import_module("torchaudio")
except (OSError, RuntimeError):
    # Its compiled part loads only beside the build of torch that it was made for, and PyPI's is made for CUDA. Told
    # that this part is absent, torchaudio falls back on plain torch, which is all that the functions below need.
    if (loader := sys.modules.get("torchaudio._extension.utils")) is None:
        raise
    vars(loader)["_load_lib"] = lambda name: False

from torchaudio.functional import create_dct, lfilter, melscale_fbanks, preemphasis, resample, spectrogram

__all__ = ["create_dct", "lfilter", "melscale_fbanks", "preemphasis", "resample", "spectrogram"]
