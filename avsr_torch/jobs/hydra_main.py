"""Runs a command that takes Hydra overrides."""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from hydra import version
from hydra._internal.utils import _run_hydra, get_args_parser
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from avsr_torch.errors import InputError
from avsr_torch.jobs.config import USER_ERRORS, check_settings, check_writable, error_message
from avsr_torch.jobs.overrides import check_groups, with_quoted_paths
from avsr_torch.jobs.runners import RANK_SETTINGS
from avsr_torch.jobs.sweeps.launchers import check_installed, register_resolvers, runs_elsewhere
from avsr_torch.jobs.sweeps.sweep import run_sweep_job
from avsr_torch.training import launch

JobFunction = Callable[[DictConfig, Path], float]
"""Every rank calls it with the settings and the output folder. It returns an error rate."""


def run_command(name: str, job: JobFunction, overrides: Sequence[str]) -> int:
    """Run `job` with the settings of `conf/<name>.yaml`, once or as a sweep."""

    def task(config: DictConfig) -> float:
        logging.basicConfig(format="%(message)s")  # a launcher may have started another process
        logging.getLogger("avsr_torch").setLevel(logging.INFO)
        hydra: Any = HydraConfig.get()
        try:
            if hydra.mode == RunMode.MULTIRUN:
                return run_sweep_job(config, hydra, partial(_run_on_ranks, job, config))
            if runs_elsewhere(hydra):
                raise InputError("add -m, even for one job: without it Hydra ignores the launcher, and would run here")
            return _run_on_ranks(job, config, Path(str(config.output_dir)))
        except USER_ERRORS as error:
            # Hydra prints a traceback for any exception but this one.
            raise SystemExit(f"avsr {name}: {error_message(error)}") from None

    check_installed(overrides)
    check_groups(overrides)
    register_resolvers()
    # What `@hydra.main` does, which takes its arguments only from `sys.argv`.
    version.setbase("1.3")
    parser = get_args_parser()
    _run_hydra(parser.parse_args(with_quoted_paths(overrides)), parser, task, "pkg://avsr_torch.conf", name)
    return 0


def _run_on_ranks(job: JobFunction, config: DictConfig, directory: Path) -> float:
    check_settings(config)
    check_writable(directory)
    OmegaConf.resolve(config)  # a spawned rank lacks Hydra's resolvers
    return launch(job, config, directory, **{name: config.trainer[name] for name in ("accelerator", *RANK_SETTINGS)})
