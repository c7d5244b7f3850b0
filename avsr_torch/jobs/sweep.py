"""`-m`: each job gets its own folder, a finished job is kept, and a failed one stops no other."""

import logging
import math
import os
from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from hydra.core.singleton import Singleton
from hydra.experimental.callback import Callback
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException

from avsr_torch.data.cache import file_digest
from avsr_torch.errors import InputError
from avsr_torch.evaluation.experiments.fingerprints import fingerprint, model_fingerprint
from avsr_torch.evaluation.reports.page import summary
from avsr_torch.evaluation.reports.sweeps import BESIDE_RESULTS, Job, claim, jobs_in
from avsr_torch.jobs import config as jobs
from avsr_torch.jobs import datasets, launchers
from avsr_torch.jobs.placement import Place, launched
from avsr_torch.recognition import Recognizer

log = logging.getLogger(__name__)


class Sweep(Callback, metaclass=Singleton):
    """The sweep under way. Launchers carry Hydra's singletons to wherever the jobs run."""

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        self.command = f"avsr {config.hydra.job.config_name}"
        self.began = datetime.now(UTC).isoformat(" ", "microseconds")
        self.directory = Path(os.path.abspath(str(config.hydra.sweep.dir)))  # noqa: PTH100  # as Hydra does
        self.deaths: list[str] = []
        elsewhere = launchers.runs_elsewhere(config.hydra)
        try:
            if (launched() or Place()).total > 1 or (config.trainer.num_nodes != 1 and not elsewhere):
                raise InputError("each task would run the whole sweep: start it once, with hydra/launcher=slurm")
            jobs.check_writable(self.directory)
            launchers.leave_allocation(config.hydra)
            self.environment = launchers.share_machine(config.hydra)
        except (InputError, OmegaConfBaseException) as error:
            raise SystemExit(f"{self.command}: {error}") from None  # of any other exception, Hydra only warns

    def run(self, config: DictConfig, hydra: DictConfig, work: Callable[[Path], float]) -> float:
        """One job's error rate. To an optimising sweeper, a job that failed is infinitely bad."""
        launchers.adopt(self.environment)
        proposed, first = Path(hydra.runtime.output_dir), (launched() or Place()).number == 0
        if not proposed.is_relative_to(self.directory):
            raise InputError("a sweep has one output_dir, in which each job gets a folder")
        identity = _identity(config) or f"{self.began} {hydra.job.num}"
        job = Job(identity, self.began, hydra.job.num, list(hydra.overrides.task))
        with claim(self.directory, proposed, job, first) as (folder, job):
            if job.finished and config.get("overwrite") is not True:
                log.info("Job %s was finished before", folder)
            else:
                job = _attempt(job, config, folder, work)
            if job.finished and job.wer is None and launchers.optimises(hydra):
                job = replace(job, error="no clip could be held out, so there is nothing to optimise: give data.dev")
            if first:
                job.write(folder)
        return math.inf if job.error else math.nan if job.wer is None else job.wer

    def on_multirun_end(self, config: DictConfig, **kwargs: Any) -> None:
        own = {folder: job for folder, job in jobs_in(self.directory).items() if job.sweep == self.began}
        problems = [f"{folder}: {job.error}" for folder, job in own.items() if job.error] + self.deaths
        if any(job.finished for job in own.values()):
            try:
                print(summary(self.directory))
            except InputError as error:
                problems.append(str(error))
        if problems:
            heading = f"{self.command}: not all of the sweep was done. The same command keeps the finished jobs."
            raise SystemExit("\n  ".join([heading, *problems]))


def _attempt(job: Job, config: DictConfig, folder: Path, work: Callable[[Path], float]) -> Job:
    log.info("Job %s: %s", folder, " ".join(job.overrides))
    if "overwrite" in config and (folder / "model").exists():  # its own, saved just before it was stopped
        config.overwrite = True
    try:
        wer = work(folder)
    except Exception as error:
        log.error("Job %s failed: %s", folder, jobs.explained(error), exc_info=not isinstance(error, jobs.EXPECTED))
        return replace(job, finished=False, wer=None, error=jobs.explained(error))
    return replace(job, finished=True, wer=None if math.isnan(wer) else wer)


def _identity(config: DictConfig) -> str | None:
    """Covers the settings, and the content of what they name, so that an edited manifest makes a new job."""
    try:
        settings = {name: value for name, value in jobs.plain(config).items() if name not in BESIDE_RESULTS}
        grammar = datasets.grammar(config)
        if grammar is None and "model_dir" in config:  # its words may settle the layout of a folder
            grammar = Recognizer.load(str(config.model_dir), jobs.classes(config)).grammar
        fold = datasets.splits(config.data, grammar=grammar)
        clips = [[(each, each.speaker) for each in part] for part in (fold.train, fold.dev, fold.test)]
        files = [grammar and grammar.to_dict(), config.data.noise and file_digest(str(config.data.noise))]
        models = [config[name] for name in ("model_dir", "init_from") if config.get(name) is not None]
        own = [*jobs.own_components(settings), *jobs.classes(config)]
        return fingerprint(settings, clips, files, [model_fingerprint(Path(str(each))) for each in models], own)
    except Exception:  # the job meets the same fault, and reports it
        return None
