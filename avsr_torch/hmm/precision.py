"""Float64, and what stands in for it on a device that has none: Apple's `mps` refuses even to hold such a tensor."""

import copy
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

Method = TypeVar("Method", bound=Callable[..., Any])

WITHOUT_FLOAT64 = {"mps"}


def has_float64(device: torch.device) -> bool:
    return device.type not in WITHOUT_FLOAT64


def widest_float(device: torch.device) -> torch.dtype:
    return torch.float64 if has_float64(device) else torch.float32


def reads_in_float64(method: Method) -> Method:
    """Where a module's device has no float64, run its method on a differentiable copy on the CPU.

    Results go back to the device, except those in float64, which can only stay on the CPU.
    """

    @wraps(method)
    def run(module: nn.Module, *args: Any, **kwargs: Any) -> Any:
        device = _device_without_float64(module)
        if device is None:
            return method(module, *args, **kwargs)
        twin = copy.copy(module)
        for kind in "_parameters", "_buffers":
            vars(twin)[kind] = _on_cpu(vars(module)[kind])
        result = method(twin, *_on_cpu(args), **_on_cpu(kwargs))
        return tree_map_only(Tensor, lambda x: x if x.dtype == torch.float64 else x.to(device), result)

    return cast(Method, run)


def writes_in_float64(method: Method) -> Method:
    """Where a module's device has no float64, move the module to the CPU while its method sets the parameters."""

    @wraps(method)
    def run(module: nn.Module, *args: Any, **kwargs: Any) -> Any:
        device = _device_without_float64(module)
        if device is None:
            return method(module, *args, **kwargs)
        try:
            return method(module.cpu(), *_on_cpu(args), **_on_cpu(kwargs))
        finally:
            module.to(device)

    return cast(Method, run)


def _device_without_float64(module: nn.Module) -> torch.device | None:
    parameter = next(module.parameters(), None)
    return None if parameter is None or has_float64(parameter.device) else parameter.device


def _on_cpu(nested: Any) -> Any:
    return tree_map_only(Tensor, lambda x: x.cpu(), nested)
