"""Compiling kernels, and running one on several threads."""

import ctypes
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

import numba
import numpy as np
import torch

# Numba checks only the kernel's own file for changes, so the cache's names cover the files that it inlines too.
_VERSION = sha256(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))).hexdigest()[:12]

# Vector operations that a thread must have to do, about 50 microseconds' worth, to repay waking it.
_WORK_PER_THREAD = 20_000

_Task = ctypes.CFUNCTYPE(None, ctypes.c_int64)
_pool_lock = threading.Lock()
_pool_owner = os.getpid()


def compiled(function: Callable, **options: Any) -> Any:
    """Compile on first use for each dtype, and keep the result on disk wherever something is writable."""
    function.__qualname__ += f"_{_VERSION}"
    dispatcher = numba.njit(function, nogil=True, error_model="numpy", no_cfunc_wrapper=True, **options)
    with suppress(RuntimeError):
        dispatcher.enable_caching()
    return dispatcher


def kernel(function: Callable) -> Any:
    """Compile a function that allocates nothing, and so needs no reference counts."""
    return compiled(function, _nrt=False)


def inlined(function: Callable) -> Any:
    """Compile a part of a kernel."""
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}
    return numba.njit(function, forceinline=True, error_model="numpy", **options)


def _fork(task: Any, workers: int) -> None:
    for worker in numba.prange(workers):
        task(worker)


# The only parallel function, so that no kernel is compiled twice. With OpenMP its threads are torch's own.
_fork = compiled(_fork, parallel=True)


def count_workers(num_sequences: int, work: int) -> int:
    """Return how many threads should share a batch. A forked process has one: OpenMP does not survive a fork."""
    if os.getpid() != _pool_owner or torch.utils.data.get_worker_info() is not None:
        return 1
    return max(1, min(torch.get_num_threads(), numba.config.NUMBA_NUM_THREADS, num_sequences, work // _WORK_PER_THREAD))


def launch(function: Any, workers: int, *arguments: Any) -> None:
    """Run `function(worker, tickets, *arguments)` on each worker. They take sequences from `tickets` until none is left."""
    tickets = np.zeros(1, np.int64)
    # Not every threading layer can be entered by two threads at once, so a second caller works alone.
    if workers == 1 or not _pool_lock.acquire(blocking=False):
        function(0, tickets, *arguments)
        return
    errors = []

    def task(worker: int) -> None:
        try:
            function(worker, tickets, *arguments)
        except BaseException as error:  # ctypes would only print it
            errors.append(error)

    try:
        _run_on_threads(_Task(task), workers)
    finally:
        _pool_lock.release()
    if errors:
        raise errors[0]


def _run_on_threads(task: Any, workers: int) -> None:
    torch_threads, numba_threads = torch.get_num_threads(), numba.get_num_threads()
    if torch.get_num_threads() != torch_threads:  # starting Numba's pool overwrites OpenMP's thread count
        torch.set_num_threads(torch_threads)
    numba.set_num_threads(min(torch_threads, numba.config.NUMBA_NUM_THREADS))
    try:
        _fork(task, workers)
    finally:
        numba.set_num_threads(numba_threads)
