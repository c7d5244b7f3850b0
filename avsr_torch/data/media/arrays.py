"""Features that were computed elsewhere, as `.npy` files or arrays of shape [frames, features]."""

import math
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch

from avsr_torch.data.media.recording import Clip, FeatureArray, Recording
from avsr_torch.data.media.tensors import TensorRecording, Values
from avsr_torch.errors import InputError

Arrays = Mapping[str, Any]
"""By stream, the path of a `.npy` file, a NumPy array or a tensor."""


class ArrayRecording:
    """Stands in for the `Recording` of a clip that has no media."""

    has_audio = has_video = is_photograph = False
    sample_rate = None
    warnings: tuple[str, ...] = ()

    def __init__(self, clip: Clip) -> None:
        self.clip = clip


def open_recording(
    clip: Clip | str | PathLike[str] | Arrays | Values | None = None,
    *,
    audio: Values | None = None,
    sample_rate: float | None = None,
    video: Values | None = None,
    fps: float | None = None,
) -> Any:
    """A `Recording` of a file, or of sound and frames in memory; or an `ArrayRecording` where there are only features.

    An array in the place of `clip` is sound or frames, according to which of `sample_rate` and `fps` comes with it.
    """
    if clip is None:
        return TensorRecording(audio, sample_rate, video, fps)
    if not isinstance(clip, Clip | str | PathLike | Mapping):
        if audio is None and sample_rate is not None and (video is not None or fps is None):
            return TensorRecording(clip, sample_rate, video, fps)
        if video is None and fps is not None and (audio is not None or sample_rate is None):
            return TensorRecording(audio, sample_rate, clip, fps)
        raise InputError(
            f"expected a file's path, sound with sample_rate=..., or frames with fps=..., got {type(clip).__name__}; "
            "give both as audio=..., sample_rate=..., video=..., fps=..."
        )
    if any(each is not None for each in (audio, sample_rate, video, fps)):
        raise InputError("audio, sample_rate, video and fps are for arrays in the place of a file, and not beside one")
    if isinstance(clip, Mapping):
        arrays = tuple(_given(stream, value) for stream, value in clip.items())
        return ArrayRecording(Clip(arrays[0].path if arrays else Path("<no arrays>"), arrays=arrays))
    return ArrayRecording(clip) if isinstance(clip, Clip) and not clip.has_media else Recording(clip)


def read_array(array: FeatureArray) -> np.ndarray:
    """`[frames, features]`. A file is mapped, not loaded, and one that holds pickled objects is refused."""
    try:
        values = np.lib.format.open_memmap(array.path, "r") if array.values is None else array.values
    except OSError as error:
        raise InputError(f"{array.path}: can't read the features: {error.strerror}") from None
    except (ValueError, EOFError, OverflowError) as error:
        raise InputError(f"{array.path}: this is not a whole .npy file of numbers, free of pickles: {error}") from None
    if values.dtype.kind not in "fiub" or values.ndim not in (1, 2) or not math.prod(values.shape[1:]):
        found = f"{values.dtype} of shape {list(values.shape)}"
        raise InputError(f"{array.path}: expected real numbers of shape [frames, features], got {found}")
    return values if values.ndim == 2 else values[:, None]


def _given(stream: str, value: Any) -> FeatureArray:
    if isinstance(value, str | PathLike):
        return FeatureArray(stream, Path(value))
    values = value.detach().cpu().double().numpy() if isinstance(value, torch.Tensor) else np.asarray(value)
    return FeatureArray(stream, Path(f"<the array of {stream}>"), values=values)
