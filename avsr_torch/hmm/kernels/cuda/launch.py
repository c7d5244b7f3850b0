"""Declaring and starting kernels."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
import triton
from torch import Tensor


def kernel(function: Callable[..., None]) -> Any:
    """Compile for types and `tl.constexpr` arguments only, so that no size or alignment ever causes a recompilation."""
    parameters = inspect.signature(function).parameters
    return triton.jit(function, do_not_specialize=[name for name in parameters if name.islower()])


def launch(function: Any, grid: tuple[int, ...], first: Tensor, *arguments: object, **constants: object) -> None:
    """Start a kernel on the current stream of its first argument's device."""
    with torch.cuda.device_of(first):
        # Threads that hold copies of one sum would fuse different products into it, and so round it differently.
        function[grid](first, *arguments, **constants, enable_fp_fusion=False)


def batch_stride(tensor: Tensor) -> int:
    """The step from one sequence's row of a contiguous matrix to the next one's: 0 where the batch shares it."""
    return tensor.shape[1] if len(tensor) > 1 else 0
