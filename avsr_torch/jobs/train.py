"""The job of `avsr train`."""

import math
from pathlib import Path

from omegaconf import DictConfig

from avsr_torch.jobs import datasets, recipes
from avsr_torch.jobs.experiment import run_experiment
from avsr_torch.jobs.units import with_units
from avsr_torch.recognition.storage import check_destination
from avsr_torch.training.running import ranks
from avsr_torch.training.running.output_lock import locked


def train(config: DictConfig, directory: Path) -> float:
    """Write `directory/model`, or run an experiment there, and return the word error rate on the held-out clips."""
    with locked(directory):
        if config.get("protocol") or config.conditions or config.data.test is not None:
            return run_experiment(config, directory)
        ranks.first(lambda: check_destination(directory / "model", config.overwrite))
        fold = datasets.splits(config.data, ("train", "dev"), grammar=datasets.grammar(config))
        trained = recipes.fit(with_units(config, fold.train), fold, directory)
    return trained.dev_wer.get(trained.model.default_fusion, math.nan)
