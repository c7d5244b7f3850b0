"""What an emission model must have, and what more it needs for each method of `HMM`. It need not inherit from these."""

from collections.abc import Callable
from typing import Any, Protocol, TypeGuard, TypeVar

from torch import Tensor

_P = TypeVar("_P")


class Emissions(Protocol):
    """An `nn.Module` that scores each frame under each state."""

    def __call__(self, features: Tensor, columns: Tensor | None = None, /) -> Tensor:
        """Scores `[B, T, P]` of features `[B, T, ...]`, or `[B, T, K]` for each sequence's own `columns` [B, K].

        Only a `Recognizer` passes `columns`. An `HMM` passes the features alone.
        """


class SizedEmissions(Protocol):
    """Spares `HMM` its argument `num_states`."""

    num_states: int


class EMEmissions(Protocol):
    """For `HMM.fit`."""

    def statistics(self, features: Tensor, occupancy: Tensor, /) -> dict[str, Tensor]:
        """The E-step: sums that add up over batches, under the state posteriors `occupancy` [B, T, P]."""

    def update(self, statistics: dict[str, Tensor], /, *unused: Any, **options: Any) -> int | None:
        """The M-step, from their total. It may return how many variances it floored."""


class InitializableEmissions(Protocol):
    """For `HMM.initialize`, and for `HMM.fit` to choose where EM starts."""

    def initialize(self, frames: Tensor, states: Tensor, /) -> None:
        """Start from frames `[N, ...]` in time order. `states` [N] has those that are known, and -1 elsewhere."""


class GenerativeEmissions(Protocol):
    """For `HMM.sample`."""

    def sample(self, states: Tensor, /) -> Tensor:
        """A frame drawn from each of `states`."""


def members(protocol: object) -> list[str]:
    """The public attributes and methods of one of these protocols."""
    return [name for name in (*protocol.__annotations__, *vars(protocol)) if not name.startswith("_")]


def implements(module: object, protocol: Callable[..., _P]) -> TypeGuard[_P]:
    """Unlike `isinstance`, this sees what a wrapper such as `torch.compile`'s passes on by `__getattr__`."""
    return all(hasattr(module, name) for name in members(protocol))
