"""Single passes over batches, which learn nothing and so need no `Trainer`. Every rank gets the whole result."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import reduce
from itertools import count
from typing import Any, TypeVar

import torch
from lightning_fabric.utilities import move_data_to_device

from avsr_torch.training.data.batches import Batches
from avsr_torch.training.running import ranks
from avsr_torch.training.running.progress import ProgressBar

T = TypeVar("T")

Statistics = Mapping[Any, Any]
"""Nested mappings of float64 tensors and numbers, which are added up, and of lists, which are joined."""

_ROUNDS = 16  # in which the ranks exchange their items, since each message is in memory several times over


def added(total: Any, more: Any) -> Any:
    """The sum of two `Statistics`, of which the first may be empty."""
    if isinstance(more, Mapping):
        total = total or {}
        return {**total, **{key: added(total.get(key), value) for key, value in more.items()}}
    return more if total is None else total + more


def over_ranks(own: Statistics) -> Statistics:
    """The sum of all ranks' statistics, on the CPU."""
    return reduce(added, ranks.gathered(move_data_to_device(own, "cpu")), {})


def summed(title: str, batches: Batches, collect: Callable[[Any], Statistics], device: str = "cpu") -> Statistics:
    """The sum of `collect(batch)`."""
    return over_ranks(reduce(added, (found for _, found in _results(title, batches, collect, device)), {}))


def for_each_item(title: str, batches: Batches, compute: Callable[[Any], Sequence[T]], device: str = "cpu") -> list[T]:
    """`compute(batch)` gives a result for each index of the batch's group. They come back in the indices' order."""
    results = _results(title, batches, compute, device)
    own = [pair for group, found in results for pair in zip(group, found, strict=True)]
    every = dict(pair for start in range(_ROUNDS) for part in ranks.gathered(own[start::_ROUNDS]) for pair in part)
    return [every[index] for index in range(len(every))]


def _results(title: str, batches: Batches, compute: Callable[[Any], T], device: str) -> Iterator[tuple[Any, T]]:
    if not batches.groups:
        return
    loader = batches.loader()
    with ProgressBar(title, len(loader)) as bar, torch.no_grad():
        for number, (batch, weight) in zip(count(ranks.rank(), ranks.count()), loader):
            if weight:
                yield batches.groups[number], compute(batch if device == "cpu" else move_data_to_device(batch, device))
            bar.advance(1)
