"""Runs one job on the devices that its `trainer` settings ask for."""

import multiprocessing
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from omegaconf import DictConfig, OmegaConf

from avsr_torch.cli.placement import Place, Trainer, find_place

Job = Callable[[DictConfig, Path], float]
"""A module-level function, which every rank calls with the settings and the output folder."""


class RankError(Exception):
    """An unforeseen error in a rank that this process started. The message is its traceback."""


def run_job(name: str, job: Job, config: DictConfig, directory: Path) -> float:
    """What `job` returns or raises, whether it runs in this process or in ranks that are started for it."""
    trainer = Trainer.of(config.trainer)
    place, starts_ranks = find_place(trainer)
    if place.total > 1 and not starts_ranks:
        from avsr_torch.cli.joining import joined

        # SIGTERM is left to end the process, since no handler would run while it waits for another rank.
        with joined(trainer, place):
            return job(config, directory)
    # A launcher that has its own handler, as submitit does, outlasts SIGTERM in order to requeue the job.
    patient = signal.getsignal(signal.SIGTERM) is not signal.SIG_DFL
    with nullcontext() if patient else _unwinding_on_sigterm():
        return _in_worker(job, config, directory, place, patient) if starts_ranks else job(config, directory)


def _in_worker(job: Job, config: DictConfig, directory: Path, place: Place, patient: bool) -> float:
    """Lightning would start each rank by running the command again, and with it a whole sweep."""
    ours, theirs = multiprocessing.Pipe()
    command = [sys.executable, "-P", "-m", "avsr_torch.cli.worker", str(theirs.fileno()), *["patient"] * patient]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    with theirs:
        worker = subprocess.Popen(command, env=environment, pass_fds=[theirs.fileno()])
    try:
        with ours:  # the worker stops the ranks as soon as this closes, which it does however this process ends
            ours.send((job, OmegaConf.to_container(config, resolve=True), directory, place))
            outcome = ours.recv()
    except (EOFError, ConnectionError):
        outcome = ChildProcessError(death("the process that watches the ranks", worker.wait()))
    finally:
        worker.wait()
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def death(who: str, status: int) -> str:
    how = f"exited with status {status}" if status >= 0 else f"was ended by {signal.Signals(-status).name}"
    hint = ", perhaps for lack of memory" if status == -signal.SIGKILL else ""
    return f"{who} {how}{hint}; run the same command to carry on"


@contextmanager
def _unwinding_on_sigterm() -> Iterator[None]:
    """So that scratch files and ranks are gone by the time of the exit."""
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
