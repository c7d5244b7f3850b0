"""Holds a user's module to its protocol, with errors that name the class and the broken rule."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from numbers import Integral
from typing import Any

import torch
from torch import Tensor, nn

from avsr_torch.errors import InputError
from avsr_torch.features.protocols import MEDIA, Source
from avsr_torch.features.signal import FRAME_RATE, Signal


def broken(component: object, rule: str) -> InputError:
    return InputError(f"{type(component).__name__} {rule}")


def shown(value: object) -> str:
    """A module's result, for an error."""
    return f"{value.dtype} of shape {list(value.shape)}" if isinstance(value, Tensor) else type(value).__name__


def check_module(component: object, role: str, *attributes: str) -> None:
    if not isinstance(component, nn.Module):
        raise broken(component, f"must be an nn.Module to serve as {role}")
    if missing := [name for name in attributes if not hasattr(component, name)]:
        raise broken(component, f"must have {' and '.join(f'`{name}`' for name in missing)} to serve as {role}")


def check_sample_rate(component: Any) -> None:
    check_module(component, "a reader of sound", "rate")
    if not isinstance(rate := component.rate, Integral) or int(rate) <= 0 or rate % FRAME_RATE:
        raise broken(component, f"must have as `rate` a sample rate that is a multiple of {FRAME_RATE}, got {rate!r}")


def check_source(source: Source) -> None:
    check_module(source, "a source", "medium", "dims", "lack", "prepare")
    if source.medium not in MEDIA:
        raise broken(source, f"must have one of {', '.join(MEDIA)} as its `medium`, got {source.medium!r}")
    if source.medium == "audio":
        check_sample_rate(source)


def checked_frames(component: object, values: object, dim: int, frames: int | None = None) -> Tensor:
    """`values` as `component` returned them, which must be `[frames, dim]`."""
    if not (
        isinstance(values, Tensor)
        and values.is_floating_point()
        and values.ndim == 2
        and values.shape[1] == dim
        and frames in (None, len(values))
    ):
        expected = f"[{'frames' if frames is None else frames}, {dim}]"
        raise broken(component, f"must return floats of shape {expected}, got {shown(values)}")
    return values


def extract(source: Source, recording: Any) -> Signal:
    """The source's features of a recording, checked. There are none if the recording lacks the source's medium."""
    dim, medium = sum(source.dims.values()), source.medium
    if (medium == "audio" and not recording.has_audio) or (medium == "video" and not recording.has_video):
        return Signal.empty(dim)
    if not isinstance(signal := source(recording), Signal):
        raise broken(source, f"must return a Signal, as from Signal.at_rate(values, rate), got {shown(signal)}")
    values, times, valid = checked_frames(source, signal.values, dim), signal.times, signal.valid
    if times.shape != (len(values),) or not times.isfinite().all() or (times.diff() < 0).any():
        raise broken(source, f"must give rising `times` in seconds, one for each of its {len(values)} frames")
    if valid.shape != times.shape or valid.dtype != torch.bool:
        raise broken(source, f"must give `valid` as torch.bool of shape [{len(values)}], got {shown(valid)}")
    return Signal(values.float() if values.dtype != torch.float32 else values, times.double(), valid)


@contextmanager
def trial(module: Any, task: str) -> Iterator[torch.device]:
    """For a call that leaves `module` as it was. Yields its device, and blames a failure on it."""
    modes = {each: each.training for each in module.modules()}
    try:
        module.eval()
        with torch.no_grad():
            yield next(chain(module.parameters(), module.buffers()), torch.empty(0)).device
    except (RuntimeError, TypeError, IndexError) as error:
        raise broken(module, f"must {task}, but raised {type(error).__name__}: {error}") from error
    finally:
        for each, training in modes.items():
            each.training = training
