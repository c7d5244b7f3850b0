"""What the commands that take Hydra overrides share."""

import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any
from unittest.mock import patch

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import InstantiationException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from avsr_torch.data.cache import FeatureCache, default_directory
from avsr_torch.data.manifest import Utterance, read_manifest
from avsr_torch.errors import InputError
from avsr_torch.language import GrammarError


def launch(name: str, job: Callable[[DictConfig, Path], float], overrides: Sequence[str]) -> int:
    """Run `job(config, output folder)` under Hydra, once or as a sweep."""

    def task(config: DictConfig) -> float:
        try:
            if missing := sorted(OmegaConf.missing_keys(config)):
                raise InputError(f"give a value for {', '.join(missing)}, as in {missing[0]}=...")
            hydra_config = HydraConfig.get()
            swept = hydra_config.mode == RunMode.MULTIRUN
            return job(config, Path(hydra_config.runtime.output_dir if swept else str(config.output_dir)))
        except (InputError, GrammarError, OSError) as error:
            # Hydra prints a traceback for any exception but this one.
            raise SystemExit(f"avsr {name}: {error}") from None

    # Hydra reads the overrides from nowhere else.
    with patch.object(sys, "argv", [f"avsr {name}", *overrides]):
        hydra.main("pkg://avsr_torch.conf", name, version_base="1.3")(task)()
    return 0


def instantiate(node: Any) -> Any:
    """The object that a part of the config describes, built from plain values."""
    try:
        return hydra.utils.instantiate(node, _convert_="all")
    except InstantiationException as error:
        raise InputError(f"bad settings: {error.__cause__ or error}") from None


def utterances(manifest: Any, speaker: Any) -> list[Utterance]:
    """A manifest's rows, or those of one speaker."""
    rows = read_manifest(str(manifest))
    chosen = [row for row in rows if speaker is None or row.speaker == str(speaker)]
    if not chosen:
        speakers = ", ".join(sorted({row.speaker for row in rows if row.speaker})) or "none"
        raise InputError(f"{manifest}: no clip has the speaker {str(speaker)!r}; its speakers are: {speakers}")
    return chosen


def feature_cache(config: DictConfig) -> FeatureCache:
    return FeatureCache(default_directory() if config.cache_dir is None else str(config.cache_dir))


def keep_config(config: DictConfig, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    OmegaConf.save(config, path, resolve=True)
