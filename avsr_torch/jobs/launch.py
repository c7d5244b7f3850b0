"""Starts a command that takes Hydra overrides."""

import logging
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from avsr_torch.errors import InputError
from avsr_torch.jobs import config as jobs
from avsr_torch.jobs import launchers
from avsr_torch.jobs.overrides import check_types, with_quoted_paths
from avsr_torch.jobs.ranks import Job, run_job
from avsr_torch.jobs.sweep import Sweep


def launch(name: str, job: Job, overrides: Sequence[str]) -> int:
    """Run `job(config, output folder)` under Hydra, once or as a sweep."""

    def work(config: DictConfig, directory: Path) -> float:
        if missing := sorted(OmegaConf.missing_keys(config)):
            raise InputError(f"give a value for {', '.join(missing)}, as in {missing[0]}=...")
        check_types(jobs.plain(config))
        jobs.check_writable(directory)
        return run_job(job, config, directory)

    def task(config: DictConfig) -> float:
        logging.basicConfig(format="%(message)s")  # a launcher may have started another process
        logging.getLogger("avsr_torch").setLevel(logging.INFO)
        settings: Any = HydraConfig.get()
        try:
            if settings.mode == RunMode.MULTIRUN:
                return Sweep().run(config, settings, partial(work, config))
            if launchers.runs_elsewhere(settings):
                raise InputError("add -m, even for one job: without it Hydra ignores the launcher, and would run here")
            return work(config, Path(str(config.output_dir)))
        except jobs.EXPECTED as error:
            # Hydra prints a traceback for any exception but this one.
            raise SystemExit(f"avsr {name}: {jobs.explained(error)}") from None

    launchers.check_installed(overrides)
    launchers.register_resolvers()
    # Hydra reads the overrides from nowhere else.
    arguments = patch.object(sys, "argv", [f"avsr {name}", *with_quoted_paths(overrides)])
    with arguments, launchers.outliving_jobs(lambda message: Sweep().deaths.append(message)):
        hydra.main("pkg://avsr_torch.conf", name, version_base="1.3")(task)()
    return 0
