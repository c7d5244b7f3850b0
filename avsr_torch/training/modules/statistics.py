"""Adds up what a pass collects, over batches and then over ranks."""

from collections.abc import Iterator, Mapping
from functools import reduce
from operator import getitem, itemgetter
from typing import Any

from torch import Tensor

from avsr_torch.training.running import ranks

Statistics = Mapping[Any, Any]
"""Nested mappings of float64 tensors and numbers, which are summed, and of lists, which are joined in batch order."""

_ROUNDS = 16  # in which lists are exchanged, since each message is in memory several times over

Span = tuple[int, int]


class Sum:
    """Shares out `count` batches, and adds them in pairs, then pairs of pairs, whichever rank each fell to.

    The total then has the same bits for any number of ranks. One last bit that differed would grow through EM.

    Attributes:
        own: the numbers of this rank's batches.
    """

    def __init__(self, count: int) -> None:
        # Even numbers, then odd ones, and so on within each half: any stretch has short clips and long ones alike.
        self._order = sorted(range(count), key=lambda number: f"{number:032b}"[::-1])
        self._next, end = (-(-rank * count // ranks.count()) for rank in (ranks.rank(), ranks.rank() + 1))
        self.own = self._order[self._next : end]
        self._sums: dict[Span, Statistics] = {}  # by stretch of the order
        self._lists: list[tuple[int, tuple[Any, ...], list[Any]]] = []  # batch, keys, items

    def add(self, statistics: Statistics) -> None:
        """Those of the next of this rank's batches."""
        self._lists += [(self._order[self._next], keys, items) for keys, items in _lists(statistics)]
        self._insert((self._next, self._next + 1), _added(None, statistics))
        self._next += 1

    def over_ranks(self) -> Statistics:
        """The total, on the CPU. None of it stays here, where a finished trainer may keep it alive."""
        parts, self._sums = ranks.gathered(_on_cpu(self._sums)), {}
        for span, sums in (each for part in parts for each in part.items()):
            self._insert(span, sums)
        total = self._sums.pop((0, len(self._order)), {})
        lists, self._lists = self._lists, []
        if has_lists(total):
            rounds = [ranks.gathered(lists[start::_ROUNDS]) for start in range(_ROUNDS)]
            for _, keys, items in sorted((each for part in rounds for own in part for each in own), key=itemgetter(0)):
                joined: Any = reduce(getitem, keys, total)
                joined.extend(items)
        return total

    def _insert(self, span: Span, sums: Statistics) -> None:
        (start, end), splits = (0, len(self._order)), []
        while (start, end) != span:
            middle = (start + end + 1) // 2
            splits.append(((start, middle), (middle, end)))
            start, end = splits[-1][span[0] >= middle]
        self._sums[span] = sums
        for left, right in reversed(splits):
            if left in self._sums and right in self._sums:
                self._sums[left[0], right[1]] = _added(self._sums.pop(left), self._sums.pop(right))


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
