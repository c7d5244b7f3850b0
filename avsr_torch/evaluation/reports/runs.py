"""Finds the runs in a folder, and what tells the jobs of a sweep apart."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from avsr_torch.errors import InputError
from avsr_torch.evaluation.experiments.results import RESULTS, Results, read_json
from avsr_torch.evaluation.reports.job_records import NO_EFFECT_ON_RESULTS, RECORD, Job, jobs_in, natural_order

_TRAINING = "training.json"
_CONFIGS = ("train.yaml", "evaluate.yaml")


@dataclass
class Run:
    """What one job left behind. A job that only trained has no `results`, and one that only tested no `dev_wer`."""

    directory: Path
    settings: dict[str, Any]  # by dotted name
    results: Results | None
    dev_wer: dict[str, float]  # by fusion
    fusion: str | None

    @classmethod
    def read(cls, directory: Path) -> "Run":
        results = Results.read(directory) if (directory / RESULTS).is_file() else None
        training = read_json(directory / _TRAINING) if (directory / _TRAINING).is_file() else {}
        settings: dict[str, Any] = {}
        try:
            for path in (directory / name for name in _CONFIGS if (directory / name).is_file()):
                settings |= _flattened(yaml.safe_load(path.read_bytes()))
            dev_wer = {name: float(wer) for name, wer in training.get("dev_wer", {}).items()}
        except (yaml.YAMLError, AttributeError, TypeError, ValueError) as error:
            raise InputError(f"{directory}: its settings or {_TRAINING} are damaged: {error}") from None
        return cls(directory, settings, results, dev_wer, training.get("fusion"))

    @property
    def ranked_on(self) -> str:
        """What it is ranked by. A model that was trained is never chosen by its test clips."""
        return "test" if self.fusion is None else "dev"

    @property
    def ranking_wer(self) -> float | None:
        """The default fusion's error rate on the dev clips, or for a job that only tested, the one that it found."""
        return self.test_wer if self.ranked_on == "test" else self.dev_wer.get(self.fusion or "")

    @property
    def test_wer(self) -> float | None:
        return None if self.results is None else self.results.mean_wer[self.results.main]


def find_runs(directory: Path) -> tuple[list[Run], list[Run]]:
    """What ran last in `directory`, best first, and the jobs that only earlier sweeps had."""
    if not directory.is_dir():
        raise InputError(f"{directory}: there is no such folder")
    jobs = jobs_in(directory)
    folders = sorted((path for path in directory.iterdir() if _written(path)), key=natural_order)
    if _written(directory) > max((_written(folder, (RECORD,)) for folder in jobs), default=0):
        return [Run.read(directory)], []
    folders = [folder for folder in folders if folder not in jobs or jobs[folder].finished]
    if not folders:
        raise InputError(f"{directory}: holds no finished run; give the output_dir of avsr train or avsr evaluate")
    sweeps = {folder: jobs[folder].sweep if folder in jobs else "" for folder in folders}
    last = max(sweeps.values())
    runs = sorted(map(Run.read, folders), key=lambda run: (run.ranked_on, run.ranking_wer is None, run.ranking_wer))
    return [r for r in runs if sweeps[r.directory] == last], [r for r in runs if sweeps[r.directory] != last]


def unfinished_jobs(directory: Path) -> dict[Path, Job]:
    """Of the last sweep."""
    jobs = jobs_in(directory)
    last = max((job.sweep for job in jobs.values()), default="")
    return {folder: job for folder, job in jobs.items() if job.sweep == last and not job.finished}


def ranking(runs: Sequence[Run]) -> list[dict[str, Any]]:
    """A row for each run."""
    return [
        {
            "job": run.directory.name,
            "settings": " ".join(f"{name}={'null' if value is None else value}" for name, value in own.items()),
            "fusion": run.fusion,
            "dev_wer": run.dev_wer.get(run.fusion or ""),
            "test_method": run.results and run.results.label(run.results.main),
            "test_wer": run.test_wer,
        }
        for run, own in zip(runs, differences(runs), strict=True)
    ]


def differences(runs: Sequence[Run]) -> list[dict[str, Any]]:
    """Each run's values of the settings that are not the same in all."""
    names = dict.fromkeys(name for run in runs for name in run.settings if name not in NO_EFFECT_ON_RESULTS)
    differing = [name for name in names if len({repr(run.settings.get(name)) for run in runs}) > 1]
    return [{name: run.settings[name] for name in differing if name in run.settings} for run in runs]


def _written(directory: Path, names: Sequence[str] = (RESULTS, _TRAINING)) -> int:
    """When a run last wrote to the folder, or 0 if it holds none."""
    return max((path.stat().st_mtime_ns for name in names if (path := directory / name).is_file()), default=0)


def _flattened(config: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in config.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value
