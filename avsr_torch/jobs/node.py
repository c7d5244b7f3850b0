"""Starts this node's ranks, and stops them all when one fails.

Lightning would start each by running the command again, and with it a whole sweep. These get one job's settings.
"""

import logging
import multiprocessing
import os
import signal
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from omegaconf import DictConfig, OmegaConf

from avsr_torch.errors import InputError
from avsr_torch.jobs.joining import joined
from avsr_torch.jobs.placement import Place, Trainer
from avsr_torch.language import GrammarError
from avsr_torch.training.data.forks import end_with_parent
from avsr_torch.training.running.ranks import LostRankError

Job = Callable[[DictConfig, Path], float]
"""A module-level function, which every rank calls with the settings and the output folder."""

_MOST_CPU_RANKS = 8  # a batch of gradient descent has about as many clips
_GRACE = 2.0  # seconds for the cause to show, once a rank has lost contact


class RankError(Exception):
    """An unforeseen error in a rank. The message is its traceback, as the error itself may not survive pickling."""


def run_node(job: Job, config: DictConfig, directory: Path, node: Place, ignored: Sequence[signal.Signals]) -> float:
    """What the ranks return. They take no notice of the `ignored` signals."""
    trainer, present, cores = Trainer.of(config.trainer), torch.cuda.device_count(), torch.get_num_threads()
    gpus = 0 if trainer.accelerator == "cpu" else present
    count = trainer.devices if isinstance(trainer.devices, int) else gpus or min(cores, _MOST_CPU_RANKS)
    if 0 < gpus < count:
        raise InputError(f"trainer.devices={count}, but there are {gpus} GPUs; for ranks on the CPU add trainer=cpu")
    threads, settings = max(cores // count, 1), OmegaConf.to_container(config, resolve=True)
    # A fork saves seconds of imports, but can use neither CUDA nor OpenMP's threads once this process has.
    starter: Any = multiprocessing.get_context("spawn" if present or threads > 1 or sys.platform != "linux" else "fork")
    running: dict[Connection, Any] = {}
    with tempfile.TemporaryDirectory(prefix="avsr-ranks-") as folder:
        meeting_file = Path(folder, "meeting") if node.total == 1 else None
        try:
            for local in range(count):
                place = node._replace(number=node.number * count + local, total=node.total * count, local=local)
                reader, writer = starter.Pipe(duplex=False)
                arguments = job, settings, directory, place, meeting_file, threads, writer
                process = starter.Process(target=_be_rank, args=arguments, name=f"rank {place.number}")
                # Without the variable, a new Python would import the standard modules from the current folder.
                with writer, _ignoring(ignored), patch.dict(os.environ, PYTHONSAFEPATH="1"):
                    process.start()
                    running[reader] = process
            return _outcome(running)
        finally:
            for process in running.values():
                process.kill()
                process.join()


def _be_rank(
    job: Job, settings: Any, directory: Path, place: Place, meeting_file: Path | None, threads: int, report: Connection
) -> None:
    end_with_parent()
    if callable(signal.getsignal(signal.SIGTERM)):  # the parent's, which can't run while this waits for another rank
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
    multiprocessing.set_start_method(None, force=True)  # the platform's own, for the processes that decode clips
    logging.basicConfig(format="%(message)s")
    logging.getLogger("avsr_torch").setLevel(logging.INFO)
    torch.set_num_threads(threads)
    config = OmegaConf.create(settings)
    outcome: float | Exception
    try:
        with joined(Trainer.of(config.trainer), place, meeting_file):
            outcome = job(config, directory)
    except (InputError, GrammarError, OSError) as error:
        outcome = error
    except Exception:
        outcome = RankError(f"in rank {place.number}:\n{traceback.format_exc()}")
    sys.stdout.flush()
    report.send(outcome)


def _outcome(running: dict[Connection, Any]) -> float:
    """Of the ranks' errors, the one is raised that made the others lose contact."""
    awaited: list[Any] = list(running)
    lost: LostRankError | None = None
    while awaited and (ready := wait(awaited, _GRACE if lost else None)):
        reader = awaited.pop(awaited.index(ready[0]))
        try:
            outcome = reader.recv()
        except EOFError:
            raise ChildProcessError(_death(running[reader])) from None
        if isinstance(outcome, LostRankError):
            lost = outcome
        elif isinstance(outcome, Exception):
            raise outcome
    if lost:
        raise lost
    return outcome


def _death(process: Any) -> str:
    process.join()
    status = process.exitcode
    how = f"exited with status {status}" if status >= 0 else f"was ended by {signal.Signals(-status).name}"
    hint = ", perhaps for lack of memory" if how.endswith("SIGKILL") else ""
    return f"{process.name} {how}{hint}; run the same command to carry on"


@contextmanager
def _ignoring(numbers: Sequence[signal.Signals]) -> Iterator[None]:
    """A process that starts meanwhile goes on ignoring them."""
    handlers = {number: signal.signal(number, signal.SIG_IGN) for number in numbers}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
