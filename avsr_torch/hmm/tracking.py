"""What torch is doing with a tensor: transforming it, differentiating it, or counting its changes."""

import torch
from torch import Tensor
from torch._C import _functorch
from torch.autograd.forward_ad import unpack_dual


def can_inspect(tensor: Tensor) -> bool:
    """Whether values can be read without waiting for a device, or breaking a compiled or traced graph or `vmap`."""
    is_recorded = torch.compiler.is_compiling() or torch.jit.is_tracing()
    return tensor.is_cpu and not is_recorded and not _functorch.is_batchedtensor(tensor)


def wants_gradient(tensor: Tensor) -> bool:
    """Whether a backward pass may reach the tensor. Under `vmap`, only the tensor inside the wrapper knows."""
    while not torch.compiler.is_compiling() and _functorch.is_batchedtensor(tensor):
        tensor = _functorch.get_unwrapped(tensor)
    return tensor.requires_grad and torch.is_grad_enabled()


def is_tracked(*tensors: Tensor) -> bool:
    """Whether torch has to see what is computed from these, which rules out a kernel that is not an operator."""
    return (
        torch.compiler.is_compiling()
        or torch._C._are_functorch_transforms_active()
        or torch.jit.is_tracing()
        or any(wants_gradient(x) or unpack_dual(x).tangent is not None for x in tensors)
    )


def version(tensor: Tensor | None) -> int | None:
    """How often the tensor was changed in place. As for autograd, writes through `.data` or NumPy don't count."""
    return None if tensor is None or tensor.is_inference() else tensor._version


class Watch:
    """Tells whether what was derived from a module's buffer is out of date."""

    def __init__(self, buffer: Tensor | None = None) -> None:
        self._buffer, self._version = buffer, version(buffer)

    def sees_change(self, buffer: Tensor) -> bool:
        """Whether the buffer was replaced or written to. Compiled code and `vmap` could not rebuild, and don't look."""
        if torch.compiler.is_compiling() or _functorch.is_batchedtensor(buffer):
            return False
        return buffer is not self._buffer or version(buffer) != self._version
