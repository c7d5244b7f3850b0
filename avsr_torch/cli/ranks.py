"""Runs one job on the devices that its `trainer` settings ask for."""

from collections.abc import Callable
from pathlib import Path

from omegaconf import DictConfig


def run_job(name: str, job: Callable[[DictConfig, Path], float], config: DictConfig, directory: Path) -> float:
    return job(config, directory)
