"""Runs one job on the devices that its `trainer` settings ask for."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType

from omegaconf import DictConfig

from avsr_torch.jobs.joining import joined
from avsr_torch.jobs.node import Job, run_node
from avsr_torch.jobs.placement import Trainer, find_place


def run_job(job: Job, config: DictConfig, directory: Path) -> float:
    """What `job` returns or raises, whether it runs in this process or in ranks that are started for it."""
    trainer = Trainer.of(config.trainer)
    place, starts_ranks = find_place(trainer)
    if place.total > 1 and not starts_ranks:
        # SIGTERM is left to end the process, since no handler would run while it waits for another rank.
        with joined(trainer, place):
            return job(config, directory)
    # Ctrl-C reaches the ranks too, and so do the signals on which a launcher requeues. This process answers for all.
    numbers = [each for each in signal.Signals if each.name in ("SIGINT", "SIGTERM", "SIGUSR1", "SIGUSR2")]
    handled = [number for number in numbers if callable(signal.getsignal(number))]
    with _unwinding_on_sigterm():
        return run_node(job, config, directory, place, handled) if starts_ranks else job(config, directory)


@contextmanager
def _unwinding_on_sigterm() -> Iterator[None]:
    """So that scratch files and ranks are gone by the time of the exit. A launcher's own handler stays."""

    def leave(number: int, frame: FrameType | None) -> None:
        sys.exit(128 + number)

    before = signal.getsignal(signal.SIGTERM)
    signal.signal(signal.SIGTERM, leave if before is signal.SIG_DFL else before)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
