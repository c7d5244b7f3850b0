"""Explains the wait for Numba's compiler, which comes once after installing and would look like a hang."""

import logging

from numba.core import event

log = logging.getLogger(__name__)


class CompileNotice(event.Listener):
    """Speaks at the first kernel that a process has to compile. Loading one from the disk raises no such event."""

    def __init__(self) -> None:
        self._told = False

    def on_start(self, compiling: event.Event) -> None:
        if not self._told and compiling.data["dispatcher"].py_func.__module__.startswith("avsr_torch."):
            self._told = True
            log.warning("Compiling avsr-torch's kernels for this CPU: a few seconds each, and kept for later runs.")

    def on_end(self, compiling: event.Event) -> None:
        pass
