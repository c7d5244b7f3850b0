"""Finds the runs in a folder, and what tells the jobs of a sweep apart."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from avsr_torch.errors import InputError
from avsr_torch.evaluation.results import RESULTS, Results, read_json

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
    def rank(self) -> float | None:
        """The default fusion's error rate on the dev clips."""
        return self.dev_wer.get(self.fusion or "")


def find_runs(directory: Path) -> list[Run]:
    """The run in `directory`, or else those in its folders: by dev WER where they have one, and never by test WER."""
    if not directory.is_dir():
        raise InputError(f"{directory}: there is no such folder")
    folders = sorted((path for path in directory.iterdir() if _is_run(path)), key=lambda p: (len(p.name), p.name))
    if _is_run(directory) and not (folders and (directory / "multirun.yaml").is_file()):
        folders = [directory]
    if not folders:
        raise InputError(f"{directory}: holds no finished run; give the output_dir of avsr train or avsr evaluate")
    return sorted(map(Run.read, folders), key=lambda run: (run.rank is None, run.rank))


def differences(runs: Sequence[Run]) -> list[dict[str, Any]]:
    """Each run's values of the settings that are not the same in all."""
    names = dict.fromkeys(name for run in runs for name in run.settings if name != "output_dir")
    differing = [name for name in names if len({repr(run.settings.get(name)) for run in runs}) > 1]
    return [{name: run.settings[name] for name in differing if name in run.settings} for run in runs]


def _is_run(directory: Path) -> bool:
    return (directory / RESULTS).is_file() or (directory / _TRAINING).is_file()


def _flattened(config: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in config.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value
