"""Checks of what callers pass in. Those that read values wait for the device, so only building a graph uses them."""

from math import inf

import numpy as np
import torch
from torch import Tensor

_FEW = 64  # up to this many values, Python checks faster than torch's call overhead


def check_shape(name: str, tensor: Tensor, *allowed: tuple[int | str, ...]) -> None:
    """Require one of the shapes, in which a string stands for any size."""
    actual = tensor.shape
    if actual in allowed:
        return
    for shape in allowed:
        if len(actual) == len(shape):
            for wanted, size in zip(shape, actual, strict=True):  # a generator would double the time of every check
                if not isinstance(wanted, str) and wanted != size:
                    break
            else:
                return
    expected = " or ".join(f"[{', '.join(map(str, shape))}]" for shape in allowed)
    raise ValueError(f"{name} must have shape {expected}, got {list(tensor.shape)}")


def check_device(name: str, tensor: Tensor, other: str, device: torch.device) -> None:
    if tensor.device != device:
        raise ValueError(f"{name} must be on the same device as {other} ({device}), got {tensor.device}")


def check_tensor(
    name: str, tensor: Tensor, dtype: torch.dtype, device: torch.device, *allowed: tuple[int | str, ...]
) -> None:
    if tensor.dtype != dtype or tensor.device != device:
        raise ValueError(f"{name} must be {dtype} on {device}, got {tensor.dtype} on {tensor.device}")
    check_shape(name, tensor, *allowed)


def check_floating(name: str, tensor: Tensor) -> None:
    if not isinstance(tensor, Tensor) or not tensor.is_floating_point():
        received = tensor.dtype if isinstance(tensor, Tensor) else type(tensor).__name__
        raise ValueError(f"{name} must be a floating-point tensor, got {received}")


def as_tensor(values: object) -> Tensor:
    # torch takes no array with negative strides, and warns of one that is read-only.
    return torch.as_tensor(np.require(values, requirements=("C", "W")) if isinstance(values, np.ndarray) else values)


def as_indices(name: str, values: object, device: torch.device | None = None) -> Tensor:
    """Return whole numbers as an int64 tensor."""
    tensor = values if isinstance(values, Tensor) else as_tensor(values)
    if tensor.numel() and (tensor.is_floating_point() or tensor.dtype == torch.bool):
        raise ValueError(f"{name} must hold integers, got {tensor.dtype}")
    return tensor.to(device, torch.int64)


def check_range(name: str, values: Tensor, lowest: int, highest: float = inf) -> int:
    """Require `lowest <= values <= highest`, and return the largest value."""
    if values.numel() == 0:
        return lowest
    few = values.ndim == 1 and values.numel() <= _FEW
    smallest, largest = (min(listed := values.tolist()), max(listed)) if few else map(int, values.aminmax())
    if smallest < lowest or largest > highest:
        expected = f"at least {lowest}" if highest == inf else f"between {lowest} and {highest}"
        raise ValueError(f"{name} must be {expected}, got {smallest if smallest < lowest else largest}")
    return largest


def check_weights(name: str, log_weights: Tensor) -> None:
    """Require finite values or -inf. Compiled code can't look, and gives NaN results instead."""
    if not torch.compiler.is_compiling() and log_weights.numel() and not log_weights.detach().max() < inf:
        index = (~(log_weights < inf)).nonzero()[0].tolist()
        raise ValueError(f"{name} must be finite or -inf, got {log_weights[tuple(index)].item()} at {index}")
