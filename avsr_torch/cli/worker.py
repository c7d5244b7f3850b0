"""Starts one node's ranks for `run_job`, and stops them all when one fails or the command has gone.

It imports the job's code once and forks, which is safe because it never computes anything itself.
"""

import gc
import signal
import sys

if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the command hears it too, and hangs up
    if "patient" in sys.argv:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    gc.disable()  # of imports, which take seconds, nothing is garbage

import logging
import multiprocessing
import os
import tempfile
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

import torch
from omegaconf import OmegaConf

from avsr_torch.cli import experiment, jobs  # noqa: F401  # the first is all that a job needs
from avsr_torch.cli.joining import joined
from avsr_torch.cli.placement import Place, Trainer
from avsr_torch.cli.ranks import Job, RankError, death
from avsr_torch.errors import InputError
from avsr_torch.training.lifeline import end_with_parent
from avsr_torch.training.ranks import LostRankError

_MOST_CPU_RANKS = 8  # a batch of gradient descent has about as many clips
_GRACE = 2.0  # seconds for the cause to show, once a rank has lost contact


def main() -> None:
    gc.freeze()
    gc.enable()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("avsr_torch").setLevel(logging.INFO)
    with Connection(int(sys.argv[1])) as command, suppress(EOFError, ConnectionError):
        request = command.recv()
        command.send(_outcome(partial(_run_node, command, *request)))


def _run_node(command: Connection, job: Job, settings: Any, directory: Path, node: Place) -> float:
    trainer = Trainer.of(settings["trainer"])
    # Counting GPUs doesn't start CUDA, which no forked process could use afterwards.
    gpus, cores = 0 if trainer.accelerator == "cpu" else torch.cuda.device_count(), torch.get_num_threads()
    count = trainer.devices if isinstance(trainer.devices, int) else gpus or min(cores, _MOST_CPU_RANKS)
    if 0 < gpus < count:
        raise InputError(f"trainer.devices={count}, but there are {gpus} GPUs; for ranks on the CPU add trainer=cpu")

    def run_rank(place: Place, meeting_file: Path | None) -> float:
        command.close()
        end_with_parent()
        torch.set_num_threads(max(cores // count, 1))
        with joined(trainer, place, meeting_file):
            return job(OmegaConf.create(settings), directory)

    places = [node._replace(number=node.number * count + n, total=node.total * count, local=n) for n in range(count)]
    with tempfile.TemporaryDirectory(prefix="avsr-ranks-") as folder:
        meeting_file = Path(folder, "meeting") if node.total == 1 else None
        return _supervise({place.number: partial(run_rank, place, meeting_file) for place in places}, command)


def _supervise(ranks: Mapping[int, Callable[[], float]], command: Connection) -> float:
    """What the ranks return. Of their errors, the one is raised that made the others lose contact."""
    forking, running, processes = multiprocessing.get_context("fork"), dict[Any, Any](), []
    try:
        for number, run in ranks.items():
            reader, writer = forking.Pipe(duplex=False)
            process = forking.Process(target=lambda: writer.send(_outcome(run)))  # noqa: B023  # forked at once
            process.start()
            writer.close()
            processes.append(process)
            running[reader] = number, process
        lost: LostRankError | None = None
        while running and (ready := wait([command, *running], _GRACE if lost else None)):
            if command in ready:
                raise ConnectionError("the command has gone")
            number, process = running.pop(ready[0])
            try:
                outcome = ready[0].recv()  # type: ignore[union-attr]
            except EOFError:
                process.join()
                raise ChildProcessError(death(f"rank {number}", process.exitcode)) from None
            if isinstance(outcome, LostRankError):
                lost = outcome
            elif isinstance(outcome, Exception):
                raise outcome
        if lost:
            raise lost
        for process in processes:
            process.join(_GRACE)  # while it flushes what it printed
        return outcome
    finally:
        for process in processes:
            process.kill()
            process.join()


def _outcome(run: Callable[[], float]) -> float | Exception:
    """An error that no message was written for goes as its traceback, since it may not survive pickling."""
    try:
        return run()
    except (*jobs.EXPECTED, RankError) as error:
        return error
    except Exception:
        return RankError(f"in a rank:\n{traceback.format_exc()}")


if __name__ == "__main__":
    main()
    os._exit(0)  # Python would take most of a second to unload torch
