"""How items are grouped into batches, and how the ranks share those. No item is ever counted twice."""

import math
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch.utils.data import DataLoader, Dataset, DistributedSampler

from avsr_torch.errors import InputError
from avsr_torch.training.data.forks import end_with_parent
from avsr_torch.training.running import ranks

BatchSize = int | Mapping[str, int]
"""The items of one gradient step over all ranks, or that number for each kind of device: "cpu" and "cuda"."""

CPU_FRAMES = 10_000
"""The frames of a batch whose statistics are summed on a CPU, where more would only overflow its caches."""

_BYTES_PER_SCORE = 256  # a generous bound: float64 terms for each Gaussian, and the states of a product HMM
_LENGTH_JITTER = 0.2


class Shard(NamedTuple):
    """This rank's part of one step. A rank that has no part gets a `weight` of 0, so that all take as many steps."""

    batch: Any
    weight: float  # by which a mean over `batch` is multiplied, for the ranks' mean to be that of the whole step


@dataclass
class Batches(Dataset[Shard]):
    """Fixed batches, for a pass that sums: `load` is called on each group, and each group goes whole to one rank.

    Args:
        workers: processes that call `load`, or 0 for this one.
    """

    groups: Sequence[Any]
    load: Callable[[Any], Any]
    workers: int = 0

    def __getitem__(self, index: int) -> Shard:
        return Shard(self.load(self.groups[index]), 1.0) if index < len(self.groups) else Shard(None, 0.0)

    def loader(self) -> DataLoader[Shard]:
        sampler = _RankSampler(math.ceil(len(self.groups) / ranks.count()))
        workers = min(self.workers, len(sampler))
        return DataLoader(self, None, sampler=sampler, collate_fn=_as_it_is, num_workers=workers, worker_init_fn=_watch)


class Shuffled(Dataset[Shard]):
    """Batches for gradient descent: `size` items of similar `lengths`, drawn anew in each epoch.

    A batch is the same whatever the number of ranks, and `load` is called on this rank's part of it. What `load`
    draws from torch's generator follows from the seed, the step and the rank.

    Args:
        vary: changes an item at random before it is loaded, alike on whichever rank it falls.

    Attributes:
        step: the number of the latest batch, counted through all epochs.
    """

    def __init__(
        self,
        items: Sequence[Any],
        lengths: Sequence[int],
        size: int,
        load: Callable[[Any], Any],
        vary: Callable[[Any, random.Random], Any] = lambda item, draw: item,
    ) -> None:
        self._items, self._lengths, self._load, self._vary = items, lengths, load, vary
        self._steps, self._seed, self.step = math.ceil(len(items) / batch_size_on("cpu", size)), 0, 0
        self._groups_of = lru_cache(maxsize=1)(self._draw_groups)

    def __len__(self) -> int:
        return self._steps

    def __getitem__(self, index: int) -> Shard:
        self.step, rank = divmod(index, ranks.count())
        epoch, number = divmod(self.step, self._steps)
        draw = random.Random(f"{self._seed} step {self.step}")
        whole = [self._vary(self._items[item], draw) for item in self._groups_of(self._seed, epoch)[number]]
        own = whole[rank :: ranks.count()]
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(draw.getrandbits(62) + rank)
            return Shard(self._load(own or whole[:1]), len(own) * ranks.count() / len(whole))

    def loader(self, seed: int = 0) -> DataLoader[Shard]:
        self._seed, sampler = seed, _RankSampler(self._steps, endless=True)
        # Its own generator, or starting an epoch would draw from the one that dropout uses.
        return DataLoader(self, None, sampler=sampler, collate_fn=_as_it_is, generator=torch.Generator())

    def _draw_groups(self, seed: int, epoch: int) -> list[list[int]]:
        draw = random.Random(f"{seed} epoch {epoch}")
        order = torch.tensor([length * draw.uniform(1, 1 + _LENGTH_JITTER) for length in self._lengths]).argsort()
        return [group.tolist() for group in draw.sample(order.tensor_split(self._steps), self._steps)]


class _RankSampler(DistributedSampler[int]):
    """Every `ranks.count()`-th index, with no repeats. If `endless`, each epoch goes on where the last one ended."""

    def __init__(self, steps: int, endless: bool = False) -> None:
        super().__init__(range(steps * ranks.count()), ranks.count(), ranks.rank(), shuffle=False)  # type: ignore[arg-type]
        self._endless = endless

    def __iter__(self) -> Iterator[int]:
        # Lightning may ask for the iterator before it sets the epoch.
        return (index + self._endless * self.epoch * self.total_size for index in super().__iter__())


def batch_size_on(accelerator: str, size: BatchSize) -> int:
    """The size that applies to that kind of device."""
    chosen = size.get("cpu" if accelerator == "cpu" else "cuda") if isinstance(size, Mapping) else size
    if type(chosen) is not int or chosen < 1:
        raise InputError(f"a batch_size must be a whole number from 1 up, or one for cpu and for cuda, got {size!r}")
    return chosen


def frames_that_fit(accelerator: str, num_columns: int) -> int:
    """The frames of a batch that only sums statistics, with that many scores a frame: up to half of a GPU's memory."""
    if accelerator != "cuda":
        return CPU_FRAMES
    memory = torch.cuda.get_device_properties(torch.cuda.current_device()).total_memory
    return max(min(ranks.gathered(memory)) // (4 * _BYTES_PER_SCORE * num_columns), 1)  # padding may double a batch


def by_length(lengths: Sequence[int], frames: int) -> list[list[int]]:
    """Indices in groups of similar length, with about `frames` in each, and a group for every rank."""
    total = max(sum(lengths), 1)
    count = max(math.ceil(total / frames), ranks.count())
    groups: list[list[int]] = []
    before, latest = 0, -1
    for index in sorted(range(len(lengths)), key=lengths.__getitem__):
        number = before * count // total
        # One long clip would pad all the short ones before it.
        if number > latest or (len(groups[-1]) + 1) * lengths[index] > 2 * frames:
            groups.append([])
        groups[-1].append(index)
        before, latest = before + lengths[index], number
    return groups


def _as_it_is(shard: Any) -> Any:
    return shard


def _watch(worker: int) -> None:
    end_with_parent()
