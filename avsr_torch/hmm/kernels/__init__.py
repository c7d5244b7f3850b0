"""The recursions, once for each back end, and the choice between them."""

import os
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import cast

from avsr_torch.hmm.kernels.interface import Backend

# Noted here since a back end may first be imported after a fork, and must know that it was.
IMPORTING_PROCESS = os.getpid()


@cache
def backend_for(device_type: str) -> Backend:
    """Return the back end for tensors on this kind of device. Its compiler is imported only now."""
    name = {"cpu": "cpu", "cuda": "cuda" if find_spec("triton") else "reference"}.get(device_type, "reference")
    return cast(Backend, import_module(f"{__name__}.{name}"))
