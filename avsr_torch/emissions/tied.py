"""An emission model whose states are each shared by several score columns."""

from typing import Any

import torch
from torch import Tensor, nn


class TiedEmissions(nn.Module):
    """Lets a stream tie more states than another does, and still give scores for the columns that they have in common.

    Attributes:
        states: `[num_columns]`, the state of `emissions` that each column reads.
    """

    states: Tensor

    def __init__(self, emissions: nn.Module, num_columns: int) -> None:
        super().__init__()
        self.emissions, self.num_columns = emissions, num_columns
        self.register_buffer("states", torch.zeros(num_columns, dtype=torch.long))

    def forward(self, features: Tensor, columns: Tensor | None = None) -> Tensor:
        if columns is not None:
            return self.emissions(features, self.states[columns])
        scores = self.emissions(features, None)
        return scores.gather(2, self.states.expand(*scores.shape[:2], -1))


def tied(emissions: nn.Module, states: Tensor | None) -> nn.Module:
    """`emissions`, read through `states` if there are any."""
    if states is None:
        return emissions
    wrapped = TiedEmissions(emissions, len(states))
    wrapped.states = states.clone()
    return wrapped


def untied(emissions: nn.Module) -> Any:
    """The model itself."""
    return emissions.emissions if isinstance(emissions, TiedEmissions) else emissions


def ties_of(emissions: nn.Module) -> Tensor | None:
    """Its `states`, if it is tied."""
    return emissions.states if isinstance(emissions, TiedEmissions) else None


def own_states(emissions: nn.Module, columns: Tensor) -> Tensor:
    """The states of `untied(emissions)` that `columns` read. -1 stays -1."""
    states = ties_of(emissions)
    return columns if states is None else states.to(columns.device)[columns].masked_fill(columns < 0, -1)
