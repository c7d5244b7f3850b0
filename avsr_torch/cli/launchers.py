"""What Hydra's launchers and sweepers need from the `trainer` settings, and what becomes of a job that is killed."""

import math
import os
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any
from unittest.mock import patch

import torch
from hydra.conf import HydraConf
from hydra.core.utils import JobReturn, JobStatus
from omegaconf import OmegaConf

_LAST_LINES = 3


def optimises(hydra: HydraConf) -> bool:
    return not hydra.sweeper._target_.endswith(".BasicSweeper")


def runs_elsewhere(hydra: HydraConf) -> bool:
    return not hydra.launcher._target_.endswith(".BasicLauncher")


def is_first_node() -> bool:
    return os.environ.get("SLURM_PROCID", "0") == "0"


def register_resolvers() -> None:
    """For `conf/hydra/launcher/`."""
    resolvers: dict[str, Callable[..., Any]] = {
        "avsr.count": _count,
        "avsr.cores": lambda each, devices: each * _count(devices),
        "avsr.slurm_gpus": lambda accelerator, devices: _count(devices) if _slurm_gpus(accelerator) else None,
        "avsr.local_gpus": torch.cuda.device_count,
    }
    for name, resolver in resolvers.items():
        OmegaConf.register_new_resolver(name, resolver, replace=True)


def _count(devices: Any) -> int:
    """Where the settings say to use whatever there is, one is asked for."""
    if OmegaConf.is_list(devices):
        return len(devices)
    return devices if isinstance(devices, int) and devices > 0 else 1


def _slurm_gpus(accelerator: str) -> bool:
    if accelerator != "auto":
        return accelerator != "cpu"
    # The machine that submits a job seldom has a GPU itself.
    return "gpu" in subprocess.run(["sinfo", "--noheader", "--format=%G"], capture_output=True, text=True).stdout


@contextmanager
def outliving_jobs(on_death: Callable[[str], None]) -> Iterator[None]:
    """Hydra's submitit launchers give up a whole sweep at the first job that is killed, and have no setting for it."""
    if find_spec("submitit") is None:
        yield
        return
    from submitit import Job
    from submitit.core.utils import UncompletedJobError

    def results(job: Job, waited: Callable[[Job], list[Any]] = Job.results) -> list[Any]:
        try:
            return waited(job)
        except UncompletedJobError:
            last = (job.task(0) if job.num_tasks > 1 else job).stderr() or ""
            lines = "".join(f"\n    {line}" for line in last.splitlines()[-_LAST_LINES:])
            on_death(f"job {job.job_id} was killed or crashed; its logs are in {job.paths.folder}{lines}")
            return [JobReturn(status=JobStatus.COMPLETED, _return_value=math.inf)]

    with patch.object(Job, "results", results):
        yield
