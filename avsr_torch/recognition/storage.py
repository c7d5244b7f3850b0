"""A saved model: a folder with `config.json` and `model.safetensors`."""

import json
import shutil
import uuid
from collections.abc import Iterable
from pathlib import Path

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import nn

from avsr_torch.errors import InputError
from avsr_torch.recognition.components import build, describe

FORMAT_VERSION = 1
_CONFIG, _WEIGHTS = "config.json", "model.safetensors"


def check_destination(directory: Path, overwrite: bool) -> None:
    """Refuse a folder whose content saving would destroy."""
    if not directory.exists():
        return
    if not directory.is_dir() or {entry.name for entry in directory.iterdir()} - {_CONFIG, _WEIGHTS}:
        raise InputError(f"{directory}: holds something other than a model; choose another folder")
    if any(directory.iterdir()) and not overwrite:
        raise InputError(f"{directory}: already holds a model; choose another folder, or set overwrite to true")


def save(model: nn.Module, directory: Path, overwrite: bool) -> None:
    """Write beside `directory` and rename, so that it never holds half a model."""
    check_destination(directory, overwrite)
    config = json.dumps({"format_version": FORMAT_VERSION, "model": describe(model)}, indent=1, allow_nan=False)
    # Copies, because safetensors refuses tensors that share memory.
    weights = {
        name: tensor.to("cpu", copy=True, memory_format=torch.contiguous_format)
        for name, tensor in model.state_dict().items()
    }
    target = directory.resolve()
    new, old = (target.with_name(f".{target.name}.{role}-{uuid.uuid4().hex}") for role in ("new", "old"))
    try:
        new.mkdir(parents=True)
        (new / _CONFIG).write_text(config + "\n", encoding="utf-8")
        (new / _WEIGHTS).write_bytes(safetensors.torch.save(weights))
        if target.exists():
            target.rename(old)
        new.rename(target)
    except OSError as error:
        shutil.rmtree(new, ignore_errors=True)
        raise InputError(f"{directory}: can't save the model: {error.strerror}") from None
    shutil.rmtree(old, ignore_errors=True)


def load(directory: Path, classes: Iterable[type[nn.Module]]) -> nn.Module:
    path = directory / _CONFIG
    try:
        config = json.loads(path.read_bytes())
        if config["format_version"] != FORMAT_VERSION:
            raise ValueError(
                f"its format_version is {config['format_version']!r}, and this avsr-torch reads {FORMAT_VERSION}"
            )
        model = build(config["model"], classes)
        path = directory / _WEIGHTS
        weights = safetensors.torch.load(path.read_bytes())
        if damaged := [name for name, tensor in weights.items() if tensor.isnan().any()]:
            raise ValueError(f"{damaged[0]} holds NaN")
        model.load_state_dict(weights)
    except OSError as error:
        hint = f"; did you mean {directory / 'model'}?" if (directory / "model" / _CONFIG).is_file() else ""
        raise InputError(f"{path}: can't read the model: {error.strerror}{hint}") from None
    except KeyError as error:
        raise InputError(f"{path}: can't load the model: {error} is missing") from None
    except (ValueError, TypeError, AttributeError, RuntimeError, SafetensorError) as error:
        raise InputError(f"{path}: can't load the model: {error}") from None
    return model
