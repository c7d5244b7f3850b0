"""Runs a function on every rank of a job.

Lightning would start each rank by running the whole program again, and with it a whole sweep.
"""

import logging
import multiprocessing
import os
import pickle
import signal
import socket
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any, Literal, TypeVar

import torch
import torch.distributed as dist
from pytorch_lightning.utilities import rank_zero_only
from torch.multiprocessing import ProcessExitedException, start_processes

from avsr_torch.errors import InputError
from avsr_torch.language import GrammarError
from avsr_torch.training.data.forks import end_with_parent
from avsr_torch.training.running import ranks
from avsr_torch.training.running.cluster import LOOPBACK, Placement, placement
from avsr_torch.training.running.trainers import available

T = TypeVar("T")

_MOST_CPU_RANKS = 8  # a batch of gradient descent has about as many clips
_GRACE = 5.0  # seconds that a rank which lost contact waits, so that the rank at fault is the first to exit
_SIGNALS = [each for each in signal.Signals if each.name in ("SIGINT", "SIGTERM", "SIGUSR1", "SIGUSR2")]


def launch(
    function: Callable[..., T],
    *arguments: Any,
    accelerator: str = "auto",
    devices: int | Literal["auto"] = 1,
    num_nodes: int = 1,
    timeout: int = 1800,
) -> T:
    """Call `function(*arguments)` on every rank, and return what this node's first rank returns.

    Meanwhile the CUDA device is set, and `torch.distributed` is initialised if there are several ranks. Make the
    `Runner` inside `function`. If one rank fails, the others are stopped and its error is raised.

    Ranks may be new Python processes: `function`, its arguments and its result must be picklable, and a script needs
    `if __name__ == "__main__":`. Where torchrun or srun has started a process for each device, those are the ranks.

    Args:
        accelerator: "auto", "cpu" or "cuda".
        devices: ranks on each node. "auto" is one a GPU, or with no GPU one a core, up to 8.
        num_nodes: each of which must make this call.
        timeout: seconds that a rank waits for the others.
    """
    for name, value in {"devices": devices, "num_nodes": num_nodes, "timeout": timeout}.items():
        if not (type(value) is int and value >= 1) and (name, value) != ("devices", "auto"):
            raise InputError(f"trainer.{name} must be a whole number from 1 up, got {value!r}")
    job = _Job(partial(function, *arguments), available(accelerator) == "cuda", placement(num_nodes), timeout)
    started = job.place.world_size
    if started != num_nodes and devices != "auto" and devices * num_nodes not in (1, started):
        raise InputError(
            f"{started} processes were started, but trainer.devices={devices} and trainer.num_nodes={num_nodes}: "
            "start one for each node, or one for each device"
        )
    count = _ranks_per_node(devices, job.cuda) if started == num_nodes else 1
    if count == 1 and started > 1:  # SIGTERM is left alone: no handler would run while this waits for another rank
        return job.run()
    # Ctrl-C reaches the ranks too, and so do the signals on which a scheduler requeues. This process answers for all.
    handled = [number for number in _SIGNALS if callable(signal.getsignal(number))]
    with _exiting_on_sigterm():
        return _start_ranks(job, count, handled) if count > 1 else job.function()


@dataclass(frozen=True)
class _Job:
    function: Callable[[], Any]
    cuda: bool
    place: Placement
    timeout: int

    def run(self, store: Path | None = None) -> Any:
        """As one rank of several, which meet at the host and port of `place`, or in the file `store`."""
        rank, world_size, local_rank, host, port = self.place
        if self.cuda:  # a scheduler may show each task only its own GPU
            torch.cuda.set_device(local_rank % torch.cuda.device_count())
        if host in (LOOPBACK, "localhost"):  # ranks trust what they receive, so they listen no wider than they must
            for library in ("GLOO", "NCCL"):
                os.environ.setdefault(f"{library}_SOCKET_IFNAME", socket.if_indextoname(1))
        os.environ.setdefault("OMP_NUM_THREADS", str(torch.get_num_threads()))  # or Lightning takes every core
        # Lightning sets this in `Trainer.fit`, but loggers are used before that.
        rank_zero_only.rank = rank  # type: ignore[attr-defined]
        if rank:
            logging.getLogger("avsr_torch").setLevel(logging.ERROR)  # rank 0 says the same
        address = f"file://{store}" if store else f"tcp://{host}:{port}"
        backend = "cpu:gloo,cuda:nccl" if self.cuda else "gloo"  # only gradients travel between GPUs
        try:
            dist.init_process_group(backend, address, timedelta(seconds=self.timeout), world_size, rank)
        except RuntimeError as error:
            cause = str(error).splitlines()[0]
            raise ConnectionError(f"the {world_size} ranks did not all meet at {address}: {cause}") from None
        try:
            if self.cuda:
                _check_one_gpu_each()
            result = self.function()
            ranks.gathered(None)  # a rank that left early could cut off another's last message
            return result
        finally:
            dist.destroy_process_group()


def _ranks_per_node(devices: int | Literal["auto"], cuda: bool) -> int:
    gpus = torch.cuda.device_count() if cuda else 0
    if devices == "auto":
        return gpus or min(torch.get_num_threads(), _MOST_CPU_RANKS)
    if 0 < gpus < devices:
        raise InputError(f"trainer.devices={devices}, but there are {gpus} GPUs; for ranks on the CPU add trainer=cpu")
    return devices


def _check_one_gpu_each() -> None:
    """NCCL refuses two ranks on one GPU, but only at the first gradient step."""
    gpus = ranks.gathered(str(torch.cuda.get_device_properties(torch.cuda.current_device()).uuid))
    if len(set(gpus)) < len(gpus):
        advice = "ask for a GPU for each rank, or add trainer=cpu"
        raise InputError(f"{len(gpus)} ranks were started on {len(set(gpus))} GPUs: {advice}")


def _start_ranks(node: _Job, count: int, ignored: list[signal.Signals]) -> Any:
    threads, level = max(torch.get_num_threads() // count, 1), logging.getLogger("avsr_torch").getEffectiveLevel()
    # A fork saves seconds of imports, but can use neither CUDA nor OpenMP's threads once this process has.
    method = "spawn" if torch.cuda.device_count() or threads > 1 or sys.platform != "linux" else "fork"
    logging.getLogger("torch.multiprocessing.spawn").setLevel(logging.ERROR)  # it warns of each rank that it stops
    with tempfile.TemporaryDirectory(prefix="avsr-ranks-") as folder:
        settings = node, count, Path(folder), threads, level, ignored
        context = start_processes(_run_rank, settings, count, join=False, start_method=method)
        try:
            while not context.join(grace_period=0):
                pass
        except ProcessExitedException as stop:
            if (error := Path(folder, f"error-{stop.error_index}")).exists():
                raise pickle.loads(error.read_bytes()) from None
            rank = node.place.rank * count + stop.error_index
            how = f"was ended by {stop.signal_name}" if stop.signal_name else f"exited with status {stop.exit_code}"
            hint = ", perhaps for lack of memory" if stop.signal_name == "SIGKILL" else ""
            raise ChildProcessError(f"rank {rank} {how}{hint}; run the same command to carry on") from None
        finally:
            for process in context.processes:
                process.kill()
                process.join()
        return pickle.loads(Path(folder, "result").read_bytes())


def _run_rank(
    local_rank: int, node: _Job, count: int, folder: Path, threads: int, level: int, ignored: list[signal.Signals]
) -> None:
    """Leaves its result or a user's error in `folder`. Of other errors, torch passes on the traceback."""
    end_with_parent()
    for number in _SIGNALS:
        signal.signal(number, signal.SIG_IGN if number in ignored else signal.SIG_DFL)
    multiprocessing.set_start_method(None, force=True)  # the platform's own, for the processes that decode clips
    logging.basicConfig(format="%(message)s")
    logging.getLogger("avsr_torch").setLevel(level)
    torch.set_num_threads(threads)
    node_rank, num_nodes, _, host, port = node.place
    job = replace(node, place=Placement(node_rank * count + local_rank, num_nodes * count, local_rank, host, port))
    try:
        result = job.run(folder / "store" if num_nodes == 1 else None)
    except (InputError, GrammarError, OSError) as error:
        if isinstance(error, ranks.LostRankError):
            time.sleep(_GRACE)
        (folder / f"error-{local_rank}").write_bytes(pickle.dumps(error))
        sys.exit(1)
    if local_rank == 0:
        (folder / "result").write_bytes(pickle.dumps(result))


@contextmanager
def _exiting_on_sigterm() -> Iterator[None]:
    """Unwinds the stack, so that scratch files and ranks are gone by the exit. A scheduler's own handler stays."""
    if signal.getsignal(signal.SIGTERM) is not signal.SIG_DFL or threading.current_thread() != threading.main_thread():
        yield
        return
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
