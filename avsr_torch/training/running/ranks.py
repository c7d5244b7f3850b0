"""What the processes of one job say to each other. Each runs the same code, and a lone process is rank 0 of 1.

`first` and `gathered` wait for all ranks, so all must call them, and in the same order.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import torch.distributed as dist

from avsr_torch.errors import InputError

T = TypeVar("T")


class LostRankError(ConnectionError):
    """Another rank has died or does not answer."""


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def count() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def first(action: Callable[[], T]) -> T:
    """Run `action` on rank 0 alone, as suits what writes or looks at files. Every rank gets its result or its error."""
    if count() == 1:
        return action()
    outcome: list[Any] = [None, None]
    if rank() == 0:
        try:
            outcome[0] = action()
        except (InputError, OSError) as error:
            outcome[1] = error
    with in_contact():
        dist.broadcast_object_list(outcome)
    if outcome[1] is not None:
        raise outcome[1]
    return outcome[0]


def gathered(value: T) -> list[T]:
    """Every rank's `value`, in order. Tensors in it must be on the CPU."""
    values = [value] * count()
    if count() > 1:
        with in_contact():
            dist.all_gather_object(values, value)
    return values


@contextmanager
def in_contact() -> Iterator[None]:
    """Turns a failure of the connection between the ranks into a `LostRankError`."""
    try:
        yield
    except RuntimeError as error:
        if not isinstance(error, dist.DistError) and "gloo" not in str(error):  # which raises no class of its own
            raise
        raise LostRankError(
            "lost contact with another rank, which has failed or took longer than trainer.timeout: see its output, "
            f"then run the same command to carry on ({str(error).splitlines()[0]})"
        ) from None
