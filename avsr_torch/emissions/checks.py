"""The argument checks that all emission modules share."""

from numbers import Integral

import torch
from torch import Tensor, nn

from avsr_torch.hmm.checks import check_device, check_floating, check_shape
from avsr_torch.hmm.tracking import can_inspect


def checked_sizes(**sizes: int) -> list[int]:
    for name, size in sizes.items():
        if not isinstance(size, Integral) or size < 1:
            raise ValueError(f"{name} must be a positive integer, got {size!r}")
    return [int(size) for size in sizes.values()]


def check_parameters(module: nn.Module, device: torch.device, **shapes: tuple[int, ...]) -> None:
    """Require that a module's tensors still have the shapes that it was built with, which its kernels rely on."""
    for name, shape in shapes.items():
        tensor = getattr(module, name)
        check_floating(name, tensor)
        check_shape(name, tensor, shape)
        check_device(name, tensor, "the other parameters", device)


def check_inputs(
    features: Tensor, parameter: Tensor, columns: Tensor | None = None, occupancy: Tensor | None = None
) -> None:
    """Check that the arguments of `forward` or `statistics` agree with each other and with a parameter [P, ...]."""
    for name, tensor in (("features", features), ("columns", columns), ("occupancy", occupancy)):
        if not isinstance(tensor, Tensor | None):
            raise ValueError(f"{name} must be a tensor, got {type(tensor).__name__}")
        if tensor is not None and tensor.device != parameter.device:
            raise ValueError(f"{name} must be on the emissions' device, {parameter.device}, got {tensor.device}")
    count = len(parameter)
    if columns is not None:
        if columns.ndim != 2 or len(columns) != len(features) or columns.dtype not in (torch.int32, torch.int64):
            raise ValueError(
                f"columns must be integers of shape [{len(features)}, K], got {columns.dtype} {list(columns.shape)}"
            )
        check_states(columns, count, "columns")
        count = columns.shape[1]
    expected = [*features.shape[:2], count]
    if occupancy is not None and list(occupancy.shape) != expected:
        raise ValueError(f"occupancy must have shape {expected}, got {list(occupancy.shape)}")


def check_states(states: Tensor, count: int, name: str = "states") -> None:
    if can_inspect(states) and ((states < 0) | (states >= count)).any():
        raise ValueError(f"{name} must lie in 0..{count - 1}, got {int(states.min())}..{int(states.max())}")
