"""Chooses and sizes the launcher of a sweep. Unlike `submitit_launchers`, this needs no extra."""

import re
import shutil
import subprocess
from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any

from omegaconf import DictConfig, OmegaConf

from avsr_torch.errors import InputError

_SUBMITIT = re.compile(r"\+*hydra/launcher=(?:submitit_)?(local|slurm)")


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


def register_resolvers() -> None:
    """For `conf/hydra/launcher/`. A node's only task starts its ranks, and of several tasks each is one rank."""
    OmegaConf.register_new_resolver("avsr.cores", _cores_per_task, replace=True)
    OmegaConf.register_new_resolver("avsr.slurm_gpus", _gpus_per_node, replace=True)


def _cores_per_task(per_rank: int, devices: Any, tasks: int) -> int:
    return per_rank * (_count(devices) if tasks == 1 else 1)


def _gpus_per_node(accelerator: str, devices: Any, tasks: int) -> int | None:
    if accelerator == "auto":  # the machine that submits a job seldom has a GPU itself
        resources = subprocess.run(["sinfo", "--noheader", "--format=%G"], capture_output=True, text=True).stdout
        accelerator = "cuda" if "gpu" in resources else "cpu"
    return None if accelerator == "cpu" else max(_count(devices), tasks)


def _count(devices: Any) -> int:
    """For `devices=auto`, one is asked for."""
    return devices if isinstance(devices, int) and devices > 0 else 1
