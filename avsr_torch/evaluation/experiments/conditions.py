"""The conditions under which an experiment tests."""

import inspect
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from torch import nn

from avsr_torch.errors import InputError
from avsr_torch.features.stream import Stream

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Condition:
    """Corruptions that are applied together. Conditions of one `series` differ in `level`, and share a plot."""

    name: str = "clean"
    corruptions: tuple[nn.Module, ...] = ()
    series: str = ""
    level: float | None = None

    @classmethod
    def of(cls, corruptions: Mapping[str, nn.Module]) -> "Condition":
        """Named after the corruptions' keys and numbers. The last one's first number is the level."""
        if not corruptions:
            return cls()
        numbers = {key: _numbers(corruption) for key, corruption in corruptions.items()}
        *others, last = (
            " ".join([key, *(f"{name}={value:g}" for name, value in values.items())]) for key, values in numbers.items()
        )
        key, values = numbers.popitem()
        argument, level = next(iter(values.items()), ("", None))
        series = ", ".join([*others, f"{key} {argument}".strip()])
        return cls(", ".join([*others, last]), tuple(corruptions.values()), series, level)


def expand(entries: Mapping[str, Any], build: Callable[[Any], nn.Module], base: Condition) -> list[Condition]:
    """`base`, then the conditions of a file of `conf/conditions/`, each on top of it. `build` makes a corruption."""
    conditions = [base]
    for key, entry in entries.items():
        if entry is None:
            continue
        if not isinstance(entry, Mapping) or "_target_" not in entry:
            raise InputError(f"conditions.{key} needs a _target_, the class of its corruption; got {entry!r}")
        arguments = dict(entry)
        title, unit = str(arguments.pop("title", key)), str(arguments.pop("unit", ""))
        if arguments.get("path", "") is None:
            log.warning("Left out: the conditions %r need a noise recording, as in data.noise=cafe.ogg", title)
            continue
        fixed = (*base.corruptions, *map(build, arguments.pop("also", ())))
        argument, levels = _varied(key, arguments)
        for level in levels:
            corruption = build(arguments if argument is None else arguments | {argument: level})
            name = title if level is None else f"{title} {level:g} {unit}".strip()
            conditions.append(Condition(name, (*fixed, corruption), f"{title} ({unit})" if unit else title, level))
    names = [condition.name for condition in conditions]
    if twice := [name for name in names if names.count(name) > 1]:
        raise InputError(f"two conditions are called {twice[0]!r}: give them different levels or titles")
    return conditions


def applicable(conditions: Sequence[Condition], streams: Mapping[str, Stream]) -> list[Condition]:
    """The first condition, and those of the others whose own corruption can change a stream."""
    (base, *others), media = conditions, {stream.source.medium for stream in streams.values()}
    kept = [each for each in others if each.corruptions[-1].stream in media]
    if idle := dict.fromkeys(each.series for each in others if each not in kept):
        log.warning("Left out, as no stream is computed from the media that they damage: %s", ", ".join(idle))
    return [base, *kept]


def check_applicable(corruptions: Sequence[nn.Module], streams: Mapping[str, Stream]) -> None:
    """Features that were computed elsewhere would stay clean, and be reported as corrupted."""
    media = {stream.source.medium for stream in streams.values()}
    for corruption in corruptions:
        if "array" in media and corruption.stream not in media:
            kind = type(corruption).__name__
            raise InputError(
                f"{kind} damages a recording's {corruption.stream}, and can't reach features in .npy files"
            )


def _varied(key: str, arguments: Mapping[str, Any]) -> tuple[str | None, Sequence[float | None]]:
    """The argument that is a list, or else the first that is a number, and its values."""
    lists = {name: value for name, value in arguments.items() if isinstance(value, list)}
    if len(lists) > 1 or not all(_is_number(level) for levels in lists.values() for level in levels):
        raise InputError(f"conditions.{key}: one argument at most may be a list, and it must hold numbers; got {lists}")
    numbers = {name: [value] for name, value in arguments.items() if _is_number(value)}
    return next(iter((lists or numbers).items()), (None, [None]))


def _numbers(corruption: nn.Module) -> dict[str, float]:
    values = {name: getattr(corruption, name, None) for name in inspect.signature(type(corruption)).parameters}
    return {name: value for name, value in values.items() if value is not None and _is_number(value)}


def _is_number(value: object) -> bool:
    return type(value) in (int, float)
