"""Makes this process one rank of a job."""

import logging
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist

from avsr_torch.errors import InputError
from avsr_torch.jobs.placement import Place, Trainer
from avsr_torch.training.running import ranks
from avsr_torch.training.running.trainers import available

_LOOPBACK = (None, "127.0.0.1", "localhost")


@contextmanager
def joined(trainer: Trainer, place: Place, meeting_file: Path | None = None) -> Iterator[None]:
    """The ranks meet at the host and port of `place`, or where it has none, in `meeting_file`."""
    cuda = available(trainer.accelerator) == "cuda"
    if cuda:  # a scheduler may show each task only its own GPU
        torch.cuda.set_device(place.local % torch.cuda.device_count())
    if place.host in _LOOPBACK:  # ranks trust what they receive, so they listen no wider than they must
        for library in ("GLOO", "NCCL"):
            os.environ.setdefault(f"{library}_SOCKET_IFNAME", socket.if_indextoname(1))
    os.environ.setdefault("OMP_NUM_THREADS", str(torch.get_num_threads()))  # or Lightning takes every core
    if place.number:
        logging.getLogger("avsr_torch").setLevel(logging.ERROR)  # rank 0 says the same
    address = f"tcp://{place.host}:{place.port}" if meeting_file is None else f"file://{meeting_file}"
    # Statistics and results travel as CPU objects, and only gradients between GPUs.
    backend = "cpu:gloo,cuda:nccl" if cuda else "gloo"
    try:
        dist.init_process_group(backend, address, timedelta(seconds=trainer.timeout), place.total, place.number)
    except RuntimeError as error:
        cause = str(error).splitlines()[0]
        raise ConnectionError(f"the {place.total} ranks did not all meet at {address}: {cause}") from None
    try:
        if cuda:
            _check_own_gpu()
        yield
        ranks.gathered(None)  # a rank that left early could cut off another's last message
    finally:
        dist.destroy_process_group()


def _check_own_gpu() -> None:
    """NCCL refuses two ranks on one GPU, but only at the first gradient step."""
    gpus = ranks.gathered(str(torch.cuda.get_device_properties(torch.cuda.current_device()).uuid))
    if len(set(gpus)) < len(gpus):
        advice = "ask for a GPU for each rank, or add trainer=cpu"
        raise InputError(f"{len(gpus)} ranks were started on {len(set(gpus))} GPUs: {advice}")
