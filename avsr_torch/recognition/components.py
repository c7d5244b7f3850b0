"""Modules to JSON and back, for saved models and cache keys.

A component keeps each constructor argument as an attribute of the same name. Loading builds only the classes that are
listed here or that the caller passes in, so a model's files can't name code to run.
"""

import inspect
import json
from collections.abc import Iterable, Mapping
from functools import lru_cache
from importlib import import_module
from pathlib import PurePath
from typing import Any, cast

from torch import nn

from avsr_torch.errors import InputError, explaining_imports
from avsr_torch.language import Grammar, Pronunciations

# Each class is listed under a module that has it. They are imported by name when a model needs them, so that one
# without video never loads kornia.
_BUILT_IN = {
    name: f"avsr_torch.{module}"
    for module, names in {
        "emissions": ["Ensemble", "GaussianMixture", "NeuralEmissions", "PictureNetwork", "TemporalNetwork"],
        "emissions.tied": ["TiedEmissions"],
        "features.arrays": ["ArraySource"],
        "features.audio": ["LogMel", "MFCC", "PLP", "SoundSource"],
        "features.audio.snr": ["BlindSnr"],
        "features.lips": [
            "FaceDetector",
            "FixedFace",
            "LipContours",
            "LipGeometry",
            "LipProfiles",
            "LipShape",
            "LipSource",
            "MouthTracker",
            "Pixels",
        ],
        "features.network_stream": ["NetworkStream"],
        "features.stream": ["Stream"],
        "fusion": [
            "AdaptiveFusion",
            "ConcatenatedStream",
            "StreamGate",
            "MaxStreamPosterior",
            "SingleStream",
            "WeightedProduct",
        ],
        "fusion.product_hmm": ["ProductHMM"],
        "fusion.weighting": ["FrameWeightedProduct", "SnrWeighting"],
        "language": ["SubwordModels", "WordModels"],
        "language.subwords.tying": ["Tying"],
        "recognition.confidence": ["Confidence"],
        "recognition.fusion": ["Fusion"],
        "recognition.recognizer": ["Recognizer"],
        "recognition.robust": ["RobustMixture"],
        "recognition.scoring": ["Scorer"],
    }.items()
    for name in names
}
_TYPE = "$type"  # no word has a dollar sign, so a mapping from words is never taken for a component


def describe(value: Any) -> Any:
    """`value` as JSON, with each module as its class name and constructor arguments."""
    if isinstance(value, Grammar):
        return {_TYPE: "Grammar", **value.to_dict()}
    if isinstance(value, Pronunciations):
        return {_TYPE: "Pronunciations", "words": value.to_dict()}
    if isinstance(value, Mapping | nn.ModuleDict):
        return {name: describe(item) for name, item in value.items()}
    if isinstance(value, list | tuple | nn.ModuleList):
        return [describe(item) for item in value]
    if isinstance(value, nn.Module):
        names = _argument_names(cast(Any, type(value)))
        if lost := [name for name in names if not hasattr(value, name)]:
            raise TypeError(f"{type(value).__name__} must keep its arguments {lost} as attributes of the same names")
        return {_TYPE: _name(type(value)), **{name: describe(getattr(value, name)) for name in names}}
    return str(value) if isinstance(value, PurePath) else value


@lru_cache(maxsize=256)  # cache keys describe a clip's corruptions at every read
def _argument_names(cls: type) -> list[str]:
    parameters = inspect.signature(cls).parameters.values()
    return [each.name for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]


def check_saveable(module: object) -> None:
    """Refuse now what `describe` would refuse only after training."""
    try:
        json.dumps(describe(module), allow_nan=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"{type(module).__name__} can't be saved: {error}") from None
    if type(module).__module__.startswith("avsr_torch.") and type(module).__name__ not in _BUILT_IN:
        raise InputError(f"{type(module).__name__} could not be loaded again: list it in _BUILT_IN in {__name__}")


def build(description: Any, classes: Iterable[type[nn.Module]] = ()) -> Any:
    """The inverse of `describe`, but for learned values. `classes` are the caller's own components."""
    own = {_name(cls): cls for cls in classes}

    def built(value: Any) -> Any:
        if isinstance(value, list):
            return [built(item) for item in value]
        if not isinstance(value, dict):
            return value
        if value.get(_TYPE) == "Pronunciations":
            return Pronunciations.from_dict(value["words"])
        arguments = {name: built(item) for name, item in value.items() if name != _TYPE}
        match value.get(_TYPE):
            case None:
                return arguments
            case "Grammar":
                return Grammar.from_dict(arguments)
            case name if name in own:
                return own[name](**arguments)
            case name if name in _BUILT_IN:
                with explaining_imports():
                    module = import_module(_BUILT_IN[name])
                return getattr(module, name)(**arguments)
            case name:
                raise ValueError(
                    f"{name!r} is not a built-in component: pass its class to Recognizer.load as `classes`, "
                    "or name it to avsr evaluate, as in classes=my_module.MyClass"
                )

    return built(description)


def _name(cls: type) -> str:
    """A user's class that shares its name with a built-in one must never be loaded as that."""
    foreign = cls.__name__ in _BUILT_IN and not cls.__module__.startswith("avsr_torch.")
    return f"own {cls.__name__}" if foreign else cls.__name__
