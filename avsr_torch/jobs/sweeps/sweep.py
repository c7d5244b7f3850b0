"""Starts and ends a sweep, and runs each of its jobs."""

import logging
import math
import os
from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from hydra.experimental.callback import Callback
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException

from avsr_torch.data.cache import file_digest
from avsr_torch.errors import InputError
from avsr_torch.evaluation.experiments.fingerprints import fingerprint, model_fingerprint
from avsr_torch.evaluation.reports.job_records import NO_EFFECT_ON_RESULTS, Job, jobs_in
from avsr_torch.evaluation.reports.page import summary
from avsr_torch.jobs import datasets
from avsr_torch.jobs.config import USER_ERRORS, check_writable, error_message, plain, user_classes, user_components
from avsr_torch.jobs.sweeps import launchers
from avsr_torch.jobs.sweeps.folders import claim
from avsr_torch.jobs.sweeps.state import SweepState
from avsr_torch.recognition import Recognizer
from avsr_torch.training.running.cluster import placement

log = logging.getLogger(__name__)


class SweepCallback(Callback):
    """Hydra only warns of a callback's exceptions, so this raises `SystemExit`."""

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        sweep, hydra = SweepState(), config.hydra
        sweep.began, sweep.deaths = datetime.now(UTC).isoformat(" ", "microseconds"), []
        sweep.directory = Path(os.path.abspath(str(hydra.sweep.dir)))  # noqa: PTH100  # as Hydra does
        try:
            if placement().world_size > 1 or (config.trainer.num_nodes != 1 and not launchers.runs_elsewhere(hydra)):
                raise InputError("each task would run the whole sweep: start it once, with hydra/launcher=slurm")
            check_writable(sweep.directory)
            if hydra.launcher._target_.startswith("hydra_plugins.hydra_submitit_launcher."):
                from avsr_torch.jobs.sweeps.submitit_launchers import select_subclass  # needs the `cluster` extra

                select_subclass(hydra)
        except (InputError, OmegaConfBaseException) as error:
            raise SystemExit(f"avsr {hydra.job.config_name}: {error}") from None

    def on_multirun_end(self, config: DictConfig, **kwargs: Any) -> None:
        sweep = SweepState()
        own = {folder: job for folder, job in jobs_in(sweep.directory).items() if job.sweep == sweep.began}
        problems = [f"{folder}: {job.error}" for folder, job in own.items() if job.error] + sweep.deaths
        if any(job.finished for job in own.values()):
            try:
                print(summary(sweep.directory))
            except InputError as error:
                problems.append(str(error))
        if problems:
            heading = "not all of the sweep was done. The same command keeps the finished jobs."
            raise SystemExit("\n  ".join([f"avsr {config.hydra.job.config_name}: {heading}", *problems]))


def run_sweep_job(config: DictConfig, hydra: DictConfig, work: Callable[[Path], float]) -> float:
    """The error rate of `work(folder)`. To an optimising sweeper, a job that failed is infinitely bad."""
    sweep, proposed, first_task = SweepState(), Path(hydra.runtime.output_dir), placement().rank == 0
    if not proposed.is_relative_to(sweep.directory):
        raise InputError("a sweep has one output_dir, in which each job gets a folder")
    identity = _identity(config) or f"{sweep.began} {hydra.job.num}"
    job = Job(identity, sweep.began, hydra.job.num, list(hydra.overrides.task))
    with claim(sweep.directory, proposed, job, first_task) as (folder, job):
        if job.finished and config.get("overwrite") is not True:
            log.info("Job %s was finished before", folder)
        else:
            job = _attempt(job, config, folder, work)
        if job.finished and job.wer is None and launchers.optimises(hydra):
            job = replace(job, error="no clip could be held out, so there is nothing to optimise: give data.dev")
        if first_task:
            job.write(folder)
    return math.inf if job.error else math.nan if job.wer is None else job.wer


def _attempt(job: Job, config: DictConfig, folder: Path, work: Callable[[Path], float]) -> Job:
    log.info("Job %s: %s", folder, " ".join(job.overrides))
    if "overwrite" in config and (folder / "model").exists():  # this job saved it, and was stopped before its record
        config.overwrite = True
    try:
        wer = work(folder)
    except Exception as error:
        log.error("Job %s failed: %s", folder, error_message(error), exc_info=not isinstance(error, USER_ERRORS))
        return replace(job, finished=False, wer=None, error=error_message(error))
    return replace(job, finished=True, wer=None if math.isnan(wer) else wer)


def _identity(config: DictConfig) -> str | None:
    """Covers the settings, and the content of what they name, so that an edited manifest makes a new job."""
    try:
        settings = {name: value for name, value in plain(config).items() if name not in NO_EFFECT_ON_RESULTS}
        grammar = datasets.grammar(config)
        if grammar is None and "model_dir" in config:  # its words may settle the layout of a folder
            grammar = Recognizer.load(str(config.model_dir), user_classes(config)).grammar
        fold = datasets.splits(config.data, grammar=grammar)
        clips = [[(each, each.speaker) for each in part] for part in (fold.train, fold.dev, fold.test)]
        files = [grammar and grammar.to_dict(), config.data.noise and file_digest(str(config.data.noise))]
        models = [config[name] for name in ("model_dir", "init_from") if config.get(name) is not None]
        own = [*user_components(settings), *user_classes(config)]
        return fingerprint(settings, clips, files, [model_fingerprint(Path(str(each))) for each in models], own)
    except Exception:  # the job meets the same fault, and reports it
        return None
