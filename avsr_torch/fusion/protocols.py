"""What a fusion rule and a weighting must have. Both are `nn.Module`s, and neither needs to inherit from these."""

from collections.abc import Mapping, Sequence
from typing import Protocol, runtime_checkable

from torch import Tensor


@runtime_checkable
class FusionRule(Protocol):
    """Combines the scores of any number of named streams."""

    @property
    def streams(self) -> Sequence[str]:
        """The names of the scores that it reads."""

    def __call__(self, scores: Mapping[str, Tensor], valid: Mapping[str, Tensor] | None, /) -> Tensor:
        """`{name: [B, T, P]}` and `{name: [B, T]}` to `[B, T, P]`.

        A frame that is not valid gives no evidence, whatever its scores hold, and neither does an absent stream.
        """


class Weighting(Protocol):
    """Gives each stream a weight on each frame."""

    @property
    def streams(self) -> Sequence[str]:
        """The streams that it weights."""

    def __call__(self, scores: Mapping[str, Tensor], valid: Mapping[str, Tensor] | None, /) -> Tensor:
        """Weights `[B, T, len(streams)]`, in the order of `streams`."""


@runtime_checkable
class ReadsInputs(Protocol):
    """A weighting that reads more than the scores of the streams that it weights."""

    inputs: Sequence[str]
