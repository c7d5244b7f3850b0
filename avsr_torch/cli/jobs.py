"""What the commands that take Hydra overrides share."""

import logging
import sys
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import InstantiationException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from avsr_torch.cli import launchers
from avsr_torch.cli.imports import locate
from avsr_torch.cli.overrides import check_types, with_quoted_paths
from avsr_torch.cli.ranks import run_job
from avsr_torch.data.cache import FeatureCache, default_directory
from avsr_torch.errors import InputError
from avsr_torch.language import GrammarError

EXPECTED = (InputError, GrammarError, OSError)
"""Errors whose message says all that a user needs."""


def launch(name: str, job: Callable[[DictConfig, Path], float], overrides: Sequence[str]) -> int:
    """Run `job(config, output folder)` under Hydra, once or as a sweep."""
    from avsr_torch.cli.sweep import Sweep  # which imports this module

    def work(config: DictConfig, directory: Path) -> float:
        if missing := sorted(OmegaConf.missing_keys(config)):
            raise InputError(f"give a value for {', '.join(missing)}, as in {missing[0]}=...")
        check_types(plain(config))
        check_writable(directory)
        return run_job(name, job, config, directory)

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
        except EXPECTED as error:
            # Hydra prints a traceback for any exception but this one.
            raise SystemExit(f"avsr {name}: {explained(error)}") from None

    launchers.check_installed(overrides)
    launchers.register_resolvers()
    # Hydra reads the overrides from nowhere else.
    arguments = patch.object(sys, "argv", [f"avsr {name}", *with_quoted_paths(overrides)])
    with arguments, launchers.outliving_jobs(lambda message: Sweep().deaths.append(message)):
        hydra.main("pkg://avsr_torch.conf", name, version_base="1.3")(task)()
    return 0


def explained(error: Exception) -> str:
    """Without the traceback that a DataLoader puts into the message of a worker's error."""
    kind = type(error).__name__
    message = str(error).rpartition(f"{kind}: ")[2].strip() if str(error).startswith(f"Caught {kind} ") else str(error)
    return message if isinstance(error, EXPECTED) else f"{kind}: {message}"


def check_writable(directory: Path) -> None:
    """Before minutes are spent, and without making the folder."""
    try:
        tempfile.TemporaryFile(dir=next(each for each in (directory, *directory.parents) if each.exists())).close()
    except OSError as error:
        raise InputError(f"{directory}: can't write there ({error.strerror}); choose another output_dir") from None


def instantiate(node: Any, **arguments: Any) -> Any:
    """The object that a part of the config describes, built from plain values."""
    own_components(plain(node))
    try:
        return hydra.utils.instantiate(node, _convert_="all", **arguments)
    except InstantiationException as error:
        raise InputError(f"bad settings: {error.__cause__ or error}") from None


def own_components(settings: Any) -> list[Any]:
    """The user's own classes and functions that plain `settings` name as a `_target_`."""
    if isinstance(settings, list):
        return [found for item in settings for found in own_components(item)]
    if not isinstance(settings, dict):
        return []
    target = str(settings.get("_target_", "avsr_torch."))
    return ([] if target.startswith("avsr_torch.") else [locate(target)]) + own_components(list(settings.values()))


def plain(node: Any) -> Any:
    return OmegaConf.to_container(node, resolve=True) if OmegaConf.is_config(node) else node


def listed(value: Any) -> list[Any]:
    """A setting that holds a list, where one item needs no brackets and null is none."""
    value = plain(value)
    return value if isinstance(value, list) else [] if value is None else [value]


def classes(config: DictConfig) -> list[Any]:
    """The user's own components that a saved model needs."""
    return [locate(str(name)) for name in listed(config.classes)]


def feature_cache(config: DictConfig) -> FeatureCache:
    return FeatureCache(default_directory() if config.cache_dir is None else str(config.cache_dir))


def keep_config(config: DictConfig, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    OmegaConf.save(config, path, resolve=True)
