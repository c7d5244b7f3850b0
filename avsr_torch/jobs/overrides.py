"""Overrides as people type them: a path is taken as it stands, and a value of the wrong type is refused."""

import inspect
import pkgutil
from collections.abc import Mapping, Sequence
from os.path import expanduser
from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import Quote, QuotedString

from avsr_torch import conf
from avsr_torch.errors import InputError

_PATHS = {"output_dir", "model_dir", "init_from", "cache_dir", "grammar", "lm", "pronunciations"}
_PATHS |= {f"data.{name}" for name in ("train", "dev", "test", "root", "alignments", "noise")}
_TYPES: dict[str, tuple[tuple[type, ...], str]] = {
    "bool": ((bool,), "true or false"),
    "int": ((int,), "a whole number"),
    "float": ((int, float), "a number"),
}
_SWEEP = {"-m", "--multirun"}
_JOB = {"overwrite": "bool", "keep_clean": "bool", "seed": "int"}


def with_quoted_paths(overrides: Sequence[str]) -> list[str]:
    """Hydra refuses `é` and `(` outside quotes, and reads `2025_01` as a number. With -m, commas still divide."""
    swept = not _SWEEP.isdisjoint(overrides)
    quoted = ["-m"] if swept else []  # which Hydra would refuse between two overrides
    for override in (each for each in overrides if each not in _SWEEP):
        key, equals, value = override.partition("=")
        # What is quoted or interpolated is in Hydra's syntax already.
        if key.lstrip("+") in _PATHS and equals and not (value.startswith(("'", '"')) or "${" in value):
            value = ",".join(map(_quoted, value.split(",") if swept else [value]))
        quoted.append(key + equals + value)
    return quoted


def _quoted(path: str) -> str:
    # Shells leave the ~ of data.train=~/train.csv alone.
    return path if path == "null" else QuotedString(expanduser(path), Quote.single).with_quotes()  # noqa: PTH111


def check_groups(overrides: Sequence[str]) -> None:
    """Hydra answers `GROUP=null` with a traceback."""
    groups = {folder.name: folder for folder in Path(conf.__file__).parent.iterdir() if folder.is_dir()}
    for key, _, value in (override.lstrip("+").partition("=") for override in overrides):
        if key in groups and value.lower() == "null":
            options = ", ".join(sorted(option.stem for option in groups[key].glob("*.yaml")))
            advice = {"video": "; streams=[audio] leaves it out", "audio": "; streams=[video] leaves it out"}
            raise InputError(f"{key} can't be null: choose from {options}{advice.get(key, '')}")


def check_types(settings: Mapping[str, Any]) -> None:
    """Refuse a switch or a number that is something else. To Python, `overwrite=no` would be true."""
    _check({**settings, "conditions": None}, _JOB, "")  # a condition may list several values of one setting
    for name, least in ("workers", 0), ("batch_frames", 1):
        if (value := settings["data"][name]) is not None and (type(value) is not int or value < least):
            raise InputError(f"data.{name} must be null or a whole number from {least} up, got {value!r}")


def _check(settings: Mapping[str, Any], kinds: Mapping[str, str], prefix: str) -> None:
    for name, value in settings.items():
        if isinstance(value, dict):
            _check(value, _annotations(str(value.get("_target_"))), f"{prefix}{name}.")
        elif (kind := kinds.get(name, "")) in _TYPES and type(value) not in _TYPES[kind][0]:
            raise InputError(f"{prefix}{name} must be {_TYPES[kind][1]}, got {value!r}")


def _annotations(target: str) -> dict[str, str]:
    """The type of each argument of a built-in component. A wrong name is reported when it is instantiated."""
    if not target.startswith("avsr_torch."):
        return {}
    try:
        parameters = inspect.signature(pkgutil.resolve_name(target)).parameters
    except (ImportError, AttributeError, ValueError, TypeError):
        return {}
    return {name: inspect.formatannotation(each.annotation).strip("'") for name, each in parameters.items()}
