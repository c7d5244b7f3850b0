"""A saved model: a folder with `config.json` and `model.safetensors`."""

import dataclasses
import glob
import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor, nn

from avsr_torch.data.corpora.files import read_text
from avsr_torch.errors import InputError
from avsr_torch.language import NGram
from avsr_torch.language.automaton import WordAutomaton
from avsr_torch.recognition.components import build, describe
from avsr_torch.recognition.migration import from_format_1

FORMAT_VERSION = 2
MAX_CONFIG_BYTES = 300_000_000
_CONFIG, _WEIGHTS = "config.json", "model.safetensors"
_LM = "lm"  # a recogniser's n-gram model is no module, as it stays on the CPU and out of checkpoints


def check_destination(directory: Path, overwrite: bool) -> None:
    """Refuse a folder whose content saving would destroy."""
    if not directory.exists():
        return
    if not directory.is_dir() or {entry.name for entry in directory.iterdir()} - {_CONFIG, _WEIGHTS}:
        raise InputError(f"{directory}: holds something other than a model; choose another folder")
    if any(directory.iterdir()) and not overwrite:
        raise InputError(f"{directory}: already holds a model; choose another folder, or set overwrite to true")


def save(model: nn.Module, directory: Path, overwrite: bool) -> None:
    """Write beside `directory` and rename, so that it never holds half a model, and keeps its old one on a failure."""
    files, target = _files(model, directory), directory.resolve()
    new, old = (target.parent / f".{target.name}.{role}-{uuid.uuid4().hex}" for role in ("new", "old"))
    try:
        check_destination(directory, overwrite)
        new.mkdir(parents=True)
        for name, content in files.items():
            with (new / name).open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())  # where a network disk is full, only this may tell
        try:
            if target.exists():
                target.rename(old)
            new.rename(target)
        except BaseException:
            if old.exists() and new.exists():
                old.rename(target)
            raise
    except OSError as error:
        raise InputError(f"{directory}: can't save the model: {error.strerror}") from None
    finally:
        shutil.rmtree(new, ignore_errors=True)
    for leftover in target.parent.glob(f".{glob.escape(target.name)}.???-{'[0-9a-f]' * 32}"):  # of killed saves too
        shutil.rmtree(leftover, ignore_errors=True)


def _files(model: nn.Module, directory: Path) -> dict[str, bytes]:
    # Copies, because safetensors refuses tensors that share memory.
    tensors = {
        name: tensor.to("cpu", copy=True, memory_format=torch.contiguous_format)
        for name, tensor in model.state_dict().items()
    }
    if spoilt := [name for name, tensor in tensors.items() if tensor.isnan().any()]:
        raise InputError(f"{directory}: can't save the model: {spoilt[0]} holds NaN")
    description = describe(model)
    if (lm := getattr(model, _LM, None)) is not None:
        fields = {field.name: getattr(lm.automaton, field.name) for field in dataclasses.fields(lm.automaton)}
        tensors |= {f"{_LM}.{name}": torch.tensor(x) for name, x in fields.items() if isinstance(x, np.ndarray)}
        description[_LM] = {"order": lm.order, "vocabulary": list(lm.vocabulary), "start": lm.automaton.start}
    weights = safetensors.torch.save(tensors)
    digests = {"model": _digest(description), "weights": hashlib.sha256(weights).hexdigest()}
    config = {"format_version": FORMAT_VERSION, "sha256": digests, "model": description}
    text = f"{json.dumps(config, indent=1, allow_nan=False)}\n".encode()
    if len(text) > MAX_CONFIG_BYTES:
        cause = f"its description, with the grammar and the dictionary, is over the limit of {MAX_CONFIG_BYTES:,} bytes"
        raise InputError(f"{directory}: can't save the model: {cause}")
    return {_CONFIG: text, _WEIGHTS: weights}


def _digest(description: Any) -> str:
    """Of the values, and not of the text, whose line endings git may change."""
    return hashlib.sha256(json.dumps(description).encode()).hexdigest()


def load(directory: Path, classes: Iterable[type[nn.Module]]) -> nn.Module:
    """Both checksums come first: a damaged size must not be allocated, and safetensors checks only its header."""
    path = directory / _CONFIG
    try:
        for name in (_CONFIG, _WEIGHTS):
            if not (directory / name).is_file():
                near = [each for each in (directory / "model", directory.parent) if (each / _CONFIG).is_file()]
                hint = f"; did you mean {near[0]}?" if near else ""
                raise InputError(f"{directory / name}: can't read the model: there is no such file{hint}")
        config = json.loads(read_text(path, "model's config", MAX_CONFIG_BYTES))
        if (version := config["format_version"]) not in range(1, FORMAT_VERSION + 1):
            raise ValueError(f"its format_version is {version!r}, and this avsr-torch reads 1 to {FORMAT_VERSION}")
        of_model, of_weights = config["sha256"]["model"], config["sha256"]["weights"]
        if of_model != _digest(config["model"]):
            raise ValueError("it is damaged or was edited; to change a model, load it, change it and save it")
        path = directory / _WEIGHTS
        with path.open("rb") as file:
            if of_weights != hashlib.file_digest(file, "sha256").hexdigest():
                raise ValueError(f"it is incomplete or damaged, or was not saved with this {_CONFIG}")
            file.seek(0)
            weights = safetensors.torch.load(file.read())
        path = directory / _CONFIG
        if version == 1:
            from_format_1(config["model"], weights)
        lm = config["model"].pop(_LM, None)
        model = build(config["model"], classes)
        if lm is not None:
            model.lm = _language_model(lm, weights)
        model.load_state_dict(weights)
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"{path}: can't read the model: {error.strerror}") from None
    except KeyError as error:
        raise InputError(f"{path}: can't load the model: {error} is missing") from None
    except (ValueError, TypeError, AttributeError, RuntimeError, SafetensorError) as error:
        raise InputError(f"{path}: can't load the model: {error}") from None
    return model


def _language_model(description: dict[str, Any], weights: dict[str, Tensor]) -> NGram:
    """Takes its arrays out of `weights`. The search follows their indices unchecked, so they are checked here."""
    arrays = {key.partition(".")[2]: weights.pop(key).numpy() for key in list(weights) if key.startswith(f"{_LM}.")}
    automaton = WordAutomaton(tuple(description["vocabulary"]), description["start"], **arrays)
    if not automaton.is_sound():
        raise ValueError("its language model is damaged")
    return NGram(automaton, description["order"])
