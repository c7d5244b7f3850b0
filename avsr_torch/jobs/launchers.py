"""What Hydra's launchers need from the `trainer` settings, and what they leave undone."""

import logging
import math
import os
import re
import shutil
import subprocess
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any
from unittest.mock import patch

import torch
from hydra.core.utils import JobReturn, JobStatus
from omegaconf import DictConfig, OmegaConf, read_write

from avsr_torch.errors import InputError

log = logging.getLogger(__name__)

_SUBMITIT = re.compile(r"\+*hydra/launcher=(?:submitit_)?(local|slurm)")
_LAST_LINES = 3


def check_installed(overrides: Sequence[str]) -> None:
    """Hydra would only say that it finds no such config."""
    for chosen in filter(None, map(_SUBMITIT.fullmatch, overrides)):
        if find_spec("hydra_plugins") is None or find_spec("hydra_plugins.hydra_submitit_launcher") is None:
            raise InputError(f"{chosen[0]} needs the `cluster` extra: in a clone, pip install '.[cluster]'")
        if chosen[1] == "slurm" and not (shutil.which("sbatch") and shutil.which("srun")):
            raise InputError(f"{chosen[0]} finds no sbatch or srun: run this on a cluster's login node")


def optimises(hydra: DictConfig) -> bool:
    return not hydra.sweeper._target_.endswith(".BasicSweeper")


def runs_elsewhere(hydra: DictConfig) -> bool:
    return not hydra.launcher._target_.endswith(".BasicLauncher")


def leave_allocation(hydra: DictConfig) -> None:
    """Jobs that are submitted from inside a Slurm job would inherit its variables, and take them for their own."""
    if hydra.launcher._target_.endswith(".SlurmLauncher") and "SLURM_JOB_ID" in os.environ:
        for name in [name for name in os.environ if re.match("SLURM_(?!CONF)", name)]:
            del os.environ[name]


def share_machine(hydra: DictConfig) -> dict[str, str | None]:
    """Keeps the local launcher from starting more jobs than there are cores. Returns the jobs' environment.

    Left alone, it gives every job a thread for each core, and hides the GPUs.
    """
    if not hydra.launcher._target_.endswith(".LocalLauncher"):
        return {}
    threads = hydra.launcher.cpus_per_task or 1
    if not optimises(hydra) and hydra.sweeper.max_batch_size is None:
        with read_write(hydra):
            hydra.sweeper.max_batch_size = max(torch.get_num_threads() // (threads * hydra.launcher.tasks_per_node), 1)
    environment: dict[str, str | None] = {"OMP_NUM_THREADS": str(threads)}
    if hydra.launcher.gpus_per_node is None:
        environment["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES")
    return environment


def adopt(environment: dict[str, str | None]) -> None:
    """In a job's own process, take on what `share_machine` returned."""
    for name, value in environment.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
    if threads := environment.get("OMP_NUM_THREADS"):
        torch.set_num_threads(int(threads))


def register_resolvers() -> None:
    """For `conf/hydra/launcher/`. A node's only task starts its ranks, and of several tasks each is one rank."""
    resolvers: dict[str, Callable[..., Any]] = {
        "avsr.cores": lambda each, devices, tasks: each * (_count(devices) if tasks == 1 else 1),
        "avsr.slurm_gpus": lambda kind, devices, tasks: max(_count(devices), tasks) if _slurm_gpus(kind) else None,
    }
    for name, resolver in resolvers.items():
        OmegaConf.register_new_resolver(name, resolver, replace=True)


def _count(devices: Any) -> int:
    """Where the settings say to use whatever there is, one is asked for."""
    return devices if isinstance(devices, int) and devices > 0 else 1


def _slurm_gpus(accelerator: str) -> bool:
    if accelerator != "auto":
        return accelerator != "cpu"
    # The machine that submits a job seldom has a GPU itself.
    return "gpu" in subprocess.run(["sinfo", "--noheader", "--format=%G"], capture_output=True, text=True).stdout


@contextmanager
def outliving_jobs(on_death: Callable[[str], None]) -> Iterator[None]:
    """Hydra's submitit launchers end a sweep with a traceback if one job is killed, or if Slurm refuses them."""
    if find_spec("submitit") is None:
        yield
        return
    from submitit import Executor, Job
    from submitit.core.utils import FailedJobError, UncompletedJobError

    def results(job: Job, waited: Callable[[Job], list[Any]] = Job.results) -> list[Any]:
        try:
            return waited(job)
        except UncompletedJobError:
            lines = "".join(f"\n    {line}" for line in (job.stderr() or "").splitlines()[-_LAST_LINES:])
            on_death(f"job {job.job_id} was killed or crashed; its logs are in {job.paths.folder}{lines}")
            return [JobReturn(status=JobStatus.COMPLETED, _return_value=math.inf)]

    def map_array(*arguments: Any, submitted: Callable[..., list[Job]] = Executor.map_array) -> list[Job]:
        try:
            jobs = submitted(*arguments)
        except FailedJobError:  # sbatch has printed why
            raise SystemExit("Slurm refused the jobs: change the settings under hydra.launcher") from None
        log.info("Submitted %s, with logs in %s", ", ".join(job.job_id for job in jobs), jobs[0].paths.folder.parent)
        return jobs

    logging.getLogger("submitit").propagate = False  # it prints its messages itself

    with patch.object(Job, "results", results), patch.object(Executor, "map_array", map_array):
        yield
