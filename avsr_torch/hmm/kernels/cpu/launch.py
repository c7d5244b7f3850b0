"""Compiling kernels, and running one on several threads."""

import os
import threading
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any

import numba
import numpy as np
import torch
from numba.core import event

from avsr_torch.hmm.kernels import IMPORTING_PROCESS
from avsr_torch.hmm.kernels.cpu import addresses
from avsr_torch.hmm.kernels.cpu.simd import LANES
from avsr_torch.hmm.kernels.notice import CompileNotice

# Numba checks only the kernel's own file for changes, so the cache's names cover the files that it inlines too.
_VERSION = sha256(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))).hexdigest()[:12]

# Vector operations that a thread must have to do, some tens of microseconds' worth, to repay waking it.
_WORK_PER_THREAD = 10_000

_CACHE_LINE = 64
_APART = 64  # vectors between workers: a page, or each one's prefetcher keeps taking the other's memory

_pool_lock = threading.Lock()
_kernel_addresses: dict[Hashable, int] = {}

event.register("numba:compile", CompileNotice())


def _jit(function: Callable, **options: Any) -> Any:
    options |= {"error_model": "numpy", "no_cfunc_wrapper": True}
    return numba.njit(function, **options)


def compiled(function: Callable, **options: Any) -> Any:
    """Compile on first use for each dtype, and keep the result on disk wherever something is writable."""
    function.__qualname__ += f"_{_VERSION}"
    dispatcher = _jit(function, nogil=True, **options)
    with suppress(RuntimeError):
        dispatcher.enable_caching()
    return dispatcher


def kernel(function: Callable) -> Any:
    """Compile a function that allocates nothing, and so needs no reference counts."""
    return compiled(function, _nrt=False)


def inlined(function: Callable) -> Any:
    """Compile a part of a kernel."""
    return _jit(function, forceinline=True, no_cpython_wrapper=True, _nrt=False)


def _spread(task: int, arguments: int, workers: int) -> None:
    for worker in numba.prange(workers):
        addresses.call_task(task, arguments, worker)


def _enter(spread: int, workers: int, function: int, arguments: tuple) -> None:
    addresses.call_workers(spread, workers, function, arguments)


# Kernels reach the one parallel loop by address, so none is compiled twice. With OpenMP its threads are torch's own.
_spread, _enter = compiled(_spread, parallel=True), kernel(_enter)


def allocate_vectors(workers: int, count: int, dtype: np.typing.DTypeLike, zeros: bool = False) -> np.ndarray:
    """Allocate `count` vectors for each worker, on cache lines, with a margin on either side that kernels may read."""
    size = (count + (_APART if workers > 1 else 1)) * LANES
    memory = (np.zeros if zeros else np.empty)(workers * size + 2 * LANES, dtype)
    start = LANES + -memory.__array_interface__["data"][0] % _CACHE_LINE // memory.itemsize
    return memory[start : start + workers * size].reshape(workers, size)


def count_workers(num_sequences: int, work: int) -> int:
    """Return how many threads should share a batch. A forked process has one: OpenMP does not survive a fork."""
    if os.getpid() != IMPORTING_PROCESS:
        return 1
    return max(1, min(_count_threads(), num_sequences, work // _WORK_PER_THREAD))


def launch(function: Any, workers: int, *arguments: Any) -> None:
    """Run `function(worker, tickets, *arguments)` on each worker, or on worker 0 alone.

    They share out jobs with `take_ticket`. `tickets` has a counter for each worker, on a cache line of its own.
    """
    arguments = np.zeros((workers, LANES), np.int64), *arguments
    # Not every threading layer can be entered by two threads at once, so a second caller works alone.
    if workers == 1 or not _pool_lock.acquire(blocking=False):
        function(0, *arguments)
        return
    try:
        _run_on_threads(function, workers, arguments)
    finally:
        _pool_lock.release()


def _count_threads() -> int:
    return min(torch.get_num_threads(), numba.config.NUMBA_NUM_THREADS)  # type: ignore[attr-defined]


def _run_on_threads(function: Any, workers: int, arguments: tuple) -> None:
    key = function, _kinds(arguments)
    if key not in _kernel_addresses:
        _kernel_addresses[key] = addresses.address_of(function, (0, *arguments))
    spread, threads_before = _start_pool(), numba.get_num_threads()
    numba.set_num_threads(_count_threads())
    try:
        _enter(spread, workers, _kernel_addresses[key], arguments)
    finally:
        numba.set_num_threads(threads_before)


def _kinds(arguments: tuple) -> tuple:
    """Tell apart whatever Numba types differently, in a fraction of the time that `numba.typeof` takes."""
    return tuple(
        (x.dtype.num, x.ndim, x.flags.num)
        if isinstance(x, np.ndarray)
        else _kinds(x)
        if isinstance(x, tuple)
        else type(x)
        for x in arguments
    )


@cache
def _start_pool() -> int:
    threads = torch.get_num_threads()
    numba.get_num_threads()
    if torch.get_num_threads() != threads:  # starting Numba's pool can overwrite OpenMP's thread count
        torch.set_num_threads(threads)
    return addresses.address_of(_spread, (0, 0, 0))
