"""The recursions, once for each back end, and the choice between them."""

import logging
import os
from functools import cache
from importlib import import_module
from typing import cast

import torch

from avsr_torch.hmm.kernels.interface import Backend, Trellis
from avsr_torch.hmm.precision import has_float64

log = logging.getLogger(__name__)

# Noted here since a back end may first be imported after a fork, and must know that it was.
IMPORTING_PROCESS = os.getpid()

_OLDEST_FOR_TRITON = 7  # the compute capability from which torch's own compiler uses Triton


@cache
def backend_for(device: torch.device) -> Backend:
    """Return the back end for tensors on this device, and log the choice. Its compiler is imported only now."""
    if device.type == "cpu":
        name, level, means = "cpu", logging.DEBUG, "Numba's kernels"
    elif not has_float64(device):
        name, level, means = "host", logging.INFO, "Numba's kernels on the CPU, since the device has no float64"
    elif device.type != "cuda":
        name, level, means = "reference", logging.INFO, "a slow loop in plain torch, since it has no kernels there"
    elif obstacle := _obstacle_to_triton(device):
        name, level, means = "reference", logging.WARNING, f"a slow loop in plain torch, since {obstacle}"
    else:
        name, level, means = "cuda", logging.INFO, "Triton's kernels"
    log.log(level, "On %s, the HMM engine uses %s", device, means)
    return _load(name)


def _load(name: str) -> Backend:
    return cast(Backend, import_module(f"{__name__}.{name}"))


def _obstacle_to_triton(device: torch.device) -> str | None:
    """Say why Triton's kernels can't run on this GPU, if they can't.

    Only running one tells: Triton builds its driver at the first launch, from a C compiler, Python's headers and
    libcuda, and each of those fails with an exception of another type.
    """
    major, minor = torch.cuda.get_device_capability(device)
    if major < _OLDEST_FOR_TRITON:
        return f"Triton needs compute capability {_OLDEST_FOR_TRITON}.0, and this GPU has {major}.{minor}"
    trial = _smallest_trellis(device)
    try:
        _load("cuda").forward(trial, False)
    except torch.OutOfMemoryError:  # which may pass, and must not decide for the rest of the process
        raise
    except Exception as error:
        return f"Triton failed: {type(error).__name__}: {error}"
    return None


def _smallest_trellis(device: torch.device) -> Trellis:
    """One frame, and one state with a loop."""
    weight, node = (torch.zeros(1, 1, dtype=dtype, device=device) for dtype in (torch.float32, torch.int64))
    return Trellis(weight[None], weight, weight, weight, node[0] + 1, None, node, node, None, 0)
