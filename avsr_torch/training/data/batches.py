"""The batches of gradient descent. Each is the same whatever the number of ranks, and is split among them."""

import math
import random
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from avsr_torch.errors import InputError
from avsr_torch.training.running import ranks

_LENGTH_JITTER = 0.2


class Shuffled:
    """Calls `load` on this rank's part of each list of `size` items of similar `lengths`, drawn anew in each epoch.

    Args:
        vary: changes an item at random before it is loaded, alike on whichever rank it falls.
    """

    def __init__(
        self,
        items: Sequence[Any],
        lengths: Sequence[int],
        size: int,
        load: Callable[[Any], Any],
        vary: Callable[[Any, random.Random], Any] = lambda item, draw: item,
    ) -> None:
        if type(size) is not int or size < 1:
            raise InputError(f"the batch size must be a whole number from 1 up, got {size!r}")
        self._items, self._lengths, self._size, self._load, self._vary = items, lengths, size, load, vary
        self._draw, self._first_step = random.Random(0), 0
        self.step = 0  # the number of the latest batch, counted through all epochs

    def __len__(self) -> int:
        return math.ceil(len(self._items) / self._size)

    def start(self, seed: int, epoch: int) -> None:
        """Seed the epoch, so that it does not depend on those before it."""
        self._draw, self._first_step = random.Random(f"{seed} {epoch}"), epoch * len(self)
        torch.manual_seed(random.Random(f"{seed} {epoch} {ranks.rank()}").getrandbits(63))

    def __iter__(self) -> Iterator[tuple[Any, float]]:
        """Each batch with its share of the whole one."""
        draw = self._draw
        order = torch.tensor([length * draw.uniform(1, 1 + _LENGTH_JITTER) for length in self._lengths]).argsort()
        for number, group in enumerate(draw.sample(order.tensor_split(len(self)), len(self))):
            self.step = self._first_step + number
            whole = [self._vary(self._items[index], draw) for index in group.tolist()]
            own = whole[ranks.rank() :: ranks.count()]
            # A rank that is left with nothing still has to take part in the step.
            yield self._load(own or whole[:1]), len(own) / len(whole)
