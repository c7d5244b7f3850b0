"""What the commands that take Hydra overrides share."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import hydra
from hydra.errors import HydraException, InstantiationException
from omegaconf import DictConfig, OmegaConf

from avsr_torch.data.cache import FeatureCache, default_directory, size_limit
from avsr_torch.errors import InputError
from avsr_torch.jobs.overrides import check_groups, check_types, with_quoted_paths
from avsr_torch.language import GrammarError
from avsr_torch.recognition.imports import locate

USER_ERRORS = (InputError, GrammarError, OSError)
"""Errors whose message says all that a user needs."""


def compose(overrides: Sequence[str]) -> DictConfig:
    """The checked settings of `avsr train` with these `overrides`."""
    check_groups(overrides)
    try:
        with hydra.initialize_config_module("avsr_torch.conf", version_base="1.3"):
            config = hydra.compose("train", with_quoted_paths(overrides))
    except HydraException as error:
        raise InputError(str(error)) from None
    check_settings(config)
    return config


def check_settings(config: DictConfig) -> None:
    if missing := sorted(OmegaConf.missing_keys(config)):
        raise InputError(f"give a value for {', '.join(missing)}, as in {missing[0]}=...")
    check_types(plain(config))


def error_message(error: Exception) -> str:
    """Without the traceback that a DataLoader puts into the message of a worker's error."""
    kind = type(error).__name__
    message = str(error).rpartition(f"{kind}: ")[2].strip() if str(error).startswith(f"Caught {kind} ") else str(error)
    return message if isinstance(error, USER_ERRORS) else f"{kind}: {message}"


def check_writable(directory: Path) -> None:
    """Fail before the work starts. The folder is not made."""
    try:
        with tempfile.TemporaryFile(
            dir=next(each for each in (directory, *directory.parents) if each.exists())
        ) as file:
            file.write(b"\0")  # a full disk may still take an empty file
    except OSError as error:
        raise InputError(f"{directory}: can't write there ({error.strerror}); choose another output_dir") from None


def instantiate(node: Any, **arguments: Any) -> Any:
    """The object that a part of the config describes, built from plain values."""
    user_components(plain(node))
    try:
        return hydra.utils.instantiate(node, _convert_="all", **arguments)
    except InstantiationException as error:
        raise InputError(f"bad settings: {error.__cause__ or error}") from None


def user_components(settings: Any) -> list[Any]:
    """The user's own classes and functions that plain `settings` name as a `_target_`."""
    if isinstance(settings, list):
        return [found for item in settings for found in user_components(item)]
    if not isinstance(settings, dict):
        return []
    target = str(settings.get("_target_", "avsr_torch."))
    return ([] if target == "auto" or target.startswith("avsr_torch.") else [locate(target)]) + user_components(
        list(settings.values())
    )


def plain(node: Any) -> Any:
    return OmegaConf.to_container(node, resolve=True) if OmegaConf.is_config(node) else node


def listed(value: Any) -> list[Any]:
    """A setting that holds a list, where one item needs no brackets and null is none."""
    value = plain(value)
    return value if isinstance(value, list) else [] if value is None else [value]


def user_classes(config: DictConfig) -> list[Any]:
    """The user's own components that a saved model needs."""
    return [locate(str(name)) for name in listed(config.classes)]


def feature_cache(config: DictConfig) -> FeatureCache:
    directory = default_directory() if config.cache_dir is None else str(config.cache_dir)
    return FeatureCache(directory, size_limit(config.get("cache_limit_gb")))
