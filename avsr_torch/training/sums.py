"""Adds up what a pass collects, over batches and then over ranks."""

from collections.abc import Iterator, Mapping
from functools import reduce
from operator import getitem, itemgetter
from typing import Any

from torch import Tensor

from avsr_torch.training import ranks

Statistics = Mapping[Any, Any]
"""Nested mappings of float64 tensors and numbers, which are summed, and of lists, which are joined in batch order."""

_ROUNDS = 16  # in which lists are exchanged, since each message is in memory several times over


class Sum:
    def __init__(self) -> None:
        self._sums: Statistics = {}
        self._lists: list[tuple[int, tuple[Any, ...], list[Any]]] = []  # batch, keys, items

    def add(self, batch: int, statistics: Statistics) -> None:
        self._sums = _added(self._sums, statistics)
        self._lists += [(batch, keys, items) for keys, items in _lists(statistics)]

    def over_ranks(self) -> Statistics:
        """The total on the CPU. Every rank adds in the same order, and so gets the same bits."""
        total = reduce(_added, ranks.gathered(_on_cpu(self._sums)), {})
        if has_lists(total):
            parts = [ranks.gathered(self._lists[start::_ROUNDS]) for start in range(_ROUNDS)]
            for _, keys, items in sorted((each for part in parts for own in part for each in own), key=itemgetter(0)):
                reduce(getitem, keys, total).extend(items)
        return total


def has_lists(statistics: Statistics) -> bool:
    return any(_lists(statistics))


def _lists(value: Any, keys: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], list[Any]]]:
    if isinstance(value, list):
        yield keys, value
    elif isinstance(value, Mapping):
        for key, inner in value.items():
            yield from _lists(inner, (*keys, key))


def _added(total: Any, more: Any) -> Any:
    """Lists stay empty here."""
    if isinstance(more, Mapping):
        total = total or {}
        return {**total, **{key: _added(total.get(key), value) for key, value in more.items()}}
    return [] if isinstance(more, list) else more if total is None else total + more


def _on_cpu(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _on_cpu(inner) for key, inner in value.items()}
    return value.detach().cpu() if isinstance(value, Tensor) else value
