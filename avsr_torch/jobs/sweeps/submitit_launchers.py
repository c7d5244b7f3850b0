"""Subclasses of Hydra's submitit launchers, which would end a whole sweep with a traceback if one job is killed."""

import logging
import math
import os
import re
import sys
from collections.abc import Sequence
from typing import Any

import submitit
import torch
from hydra.core.plugins import Plugins
from hydra.core.singleton import Singleton
from hydra.core.utils import JobReturn, JobStatus
from hydra_plugins.hydra_submitit_launcher.config import BaseQueueConf
from hydra_plugins.hydra_submitit_launcher.submitit_launcher import BaseSubmititLauncher
from omegaconf import DictConfig, read_write
from submitit.core.utils import FailedJobError, UncompletedJobError

from avsr_torch.jobs.sweeps.launchers import optimises
from avsr_torch.jobs.sweeps.state import SweepState

log = logging.getLogger(__name__)

_LAST_LINES = 3  # of a dead job's log
# Hydra takes plugins only from `hydra_plugins`. Every Hydra program imports all that is installed there, so this module
# gets that second name only when a sweep needs it.
_PLUGIN = "hydra_plugins.avsr_torch"


class _Launcher(BaseSubmititLauncher):
    def launch(self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int) -> list[JobReturn]:
        numbered, state = enumerate(job_overrides, initial_job_idx), Singleton.get_state()
        calls = [(list(overrides), "hydra.sweep.dir", n, f"job_id_for_{n}", state) for n, overrides in numbered]
        logging.getLogger("submitit").propagate = False  # it prints its messages itself
        try:
            jobs = self._executor().map_array(self, *zip(*calls, strict=True))
        except FailedJobError:  # sbatch has printed why
            raise SystemExit("Slurm refused the jobs: change the settings under hydra.launcher") from None
        log.info("Submitted %s, with logs in %s", ", ".join(job.job_id for job in jobs), jobs[0].paths.folder.parent)
        return [_result(job) for job in jobs]

    def _executor(self) -> submitit.AutoExecutor:
        """Submitit wants the executor's name before each setting that not all executors have."""
        prefix, shared = f"{self._EXECUTOR}_", BaseQueueConf.__dataclass_fields__
        settings = {name if name in shared else prefix + name: value for name, value in self.params.items()}
        requeues = {name: settings.pop(name) for name in [f"{prefix}max_num_timeout"] if name in settings}
        executor = submitit.AutoExecutor(settings.pop("submitit_folder"), self._EXECUTOR, **requeues)
        executor.update_parameters(**settings)
        return executor


class SlurmLauncher(_Launcher):
    """Jobs that are submitted from inside a Slurm job would take its variables for their own."""

    _EXECUTOR = "slurm"

    def __init__(self, **params: Any) -> None:
        super().__init__(**params)
        if "SLURM_JOB_ID" in os.environ:  # submitit's `clean_env` would also drop SLURM_CONF, which sbatch may need
            for name in [name for name in os.environ if re.match("SLURM_(?!CONF)", name)]:
                del os.environ[name]


class LocalLauncher(_Launcher):
    """Submitit would give every job a thread for each core, and hide the GPUs."""

    _EXECUTOR = "local"

    def __init__(self, **params: Any) -> None:
        super().__init__(**params)
        self._gpus = os.environ.get("CUDA_VISIBLE_DEVICES")

    def __call__(self, *arguments: Any, **keywords: Any) -> JobReturn:
        """Runs in the job's own process."""
        torch.set_num_threads(threads := self.params["cpus_per_task"] or 1)
        os.environ["OMP_NUM_THREADS"] = str(threads)
        if self.params["gpus_per_node"] is None:
            del os.environ["CUDA_VISIBLE_DEVICES"]
            if self._gpus is not None:
                os.environ["CUDA_VISIBLE_DEVICES"] = self._gpus
        return super().__call__(*arguments, **keywords)


def select_subclass(hydra: DictConfig) -> None:
    """Make the settings name our subclass of their launcher, and run no more local jobs at once than fit the cores."""
    launcher = LocalLauncher if hydra.launcher._target_.endswith(".LocalLauncher") else SlurmLauncher
    sys.modules[_PLUGIN] = sys.modules[__name__]
    Plugins.instance().register(type(launcher.__name__, (launcher,), {"__module__": _PLUGIN}))
    with read_write(hydra):
        hydra.launcher._target_ = f"{_PLUGIN}.{launcher.__name__}"
        if launcher is LocalLauncher and not optimises(hydra) and hydra.sweeper.max_batch_size is None:
            cores = (hydra.launcher.cpus_per_task or 1) * hydra.launcher.tasks_per_node
            hydra.sweeper.max_batch_size = max(torch.get_num_threads() // cores, 1)


def _result(job: submitit.Job[JobReturn]) -> JobReturn:
    try:
        return job.results()[0]
    except UncompletedJobError:
        lines = "".join(f"\n    {line}" for line in (job.stderr() or "").splitlines()[-_LAST_LINES:])
        SweepState().deaths.append(f"job {job.job_id} was killed or crashed; its logs are in {job.paths.folder}{lines}")
        return JobReturn(status=JobStatus.COMPLETED, _return_value=math.inf)
