"""The fixed part of a graph: everything but its weights."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from avsr_torch.hmm import kernels
from avsr_torch.hmm.kernels.arcs import Arcs, checked_arcs


@dataclass(frozen=True, eq=False)
class Structure:
    """A graph's int64 tensors. The leading size G is 1 where the batch shares one."""

    source: Tensor  # [G, A], -1 on padding arcs
    target: Tensor  # [G, A], -1 on padding arcs
    weight_index: Tensor | None  # [G, A], 0 on padding arcs; None where arc a has weight a
    labels: Tensor | None  # [G, A]; None where no arc has one
    columns: Tensor | None  # [G, S]; None where state s reads column s
    num_states: int
    num_junctions: int
    num_columns: int  # the fewest that scores may have
    batch_size: int | None
    num_weights: int | None = None  # how many weights `weight_index` chooses from, where there is one

    def __post_init__(self) -> None:
        if torch.compiler.is_compiling() or self.source.is_meta:
            return
        for name, x in vars(self).items():
            if (
                isinstance(x, Tensor) and x.is_inference()
            ):  # its tensors have no version counter, and allow no backward pass
                with torch.inference_mode(False):
                    object.__setattr__(self, name, x.clone())
        arcs = self.arcs()
        if not self.source.is_cpu:
            backend = kernels.backend_for(self.source.device)
            backend.prepare(arcs.source, arcs.target, self.num_states, self.num_junctions)

    def arcs(self) -> Arcs:
        """The indices in the form that a kernel may be given."""
        return checked_arcs(self.source, self.target, self.columns, self.num_states, self.num_junctions, keep=True)

    def __reduce__(self) -> tuple[Any, ...]:
        # Copies go through the constructor, so that they keep their tables too.
        return type(self), tuple(getattr(self, field.name) for field in fields(self))

    def to(self, device: torch.device) -> Self:
        if device == self.source.device:
            return self
        moved: dict[str, Any] = {name: x.to(device) for name, x in vars(self).items() if isinstance(x, Tensor)}
        return replace(self, **moved)

    def spelled_out(self, name: str) -> Tensor:
        """Return one of the tensors, with its default written out where it is None."""
        if (given := getattr(self, name)) is not None:
            return given
        if name == "labels":
            return torch.full_like(self.source, -1)
        size = self.num_states if name == "columns" else self.source.shape[1]
        return torch.arange(size, device=self.source.device).expand(len(self.source), size)

    @classmethod
    def stack(cls, parts: Sequence[Self], num_weights: int) -> Self:
        """Pad shared structures to the largest. Junctions are renumbered to follow the padded states."""
        num_states = max(part.num_states for part in parts)

        def padded(name: str, padding: int) -> Tensor:
            return pad_sequence([part.spelled_out(name)[0] for part in parts], True, padding)

        source, target, columns = padded("source", -1), padded("target", -1), padded("columns", -1)
        own_states = (columns >= 0).sum(1, keepdim=True)
        return cls(
            source.where(source < own_states, source + num_states - own_states),
            target.where(target < own_states, target + num_states - own_states),
            None if all(part.weight_index is None for part in parts) else padded("weight_index", 0),
            None if all(part.labels is None for part in parts) else padded("labels", -1),
            columns.where(columns >= 0, columns[:, :1]),  # padding reads no column that its graph doesn't
            num_states,
            max(part.num_junctions for part in parts),
            max(part.num_columns for part in parts),
            len(parts),
            num_weights,
        )
