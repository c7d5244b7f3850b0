"""A distribution over a finite set of symbols for each state."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from avsr_torch.emissions.checks import check_inputs, check_states, checked_sizes
from avsr_torch.hmm.model_parameters import log_rows, shaped
from avsr_torch.hmm.precision import reads_in_float64, writes_in_float64


class Categorical(nn.Module):
    """Each of `num_states` states emits one of the integers 0..`num_symbols` - 1. It starts uniform.

    A negative symbol is a missing frame or padding: it scores zero and is not counted.

    >>> Categorical(num_states=2, num_symbols=6)(torch.randint(6, (4, 100))).shape
    torch.Size([4, 100, 2])
    """

    padding_value = 0  # a valid symbol, and quicker for an `HMM` to fill in than a real frame

    def __init__(self, num_states: int, num_symbols: int) -> None:
        super().__init__()
        self.num_states, self.num_symbols = checked_sizes(num_states=num_states, num_symbols=num_symbols)
        self.logits = nn.Parameter(torch.zeros(num_states, num_symbols))

    def extra_repr(self) -> str:
        return f"{self.num_states}, {self.num_symbols}"

    @property
    def probabilities(self) -> Tensor:
        """P(symbol | state), [P, V]."""
        return self.logits.softmax(1)

    @torch.no_grad()
    @writes_in_float64
    def assign(self, probabilities: Tensor) -> None:
        """Set P(symbol | state), [P, V]. A zero forbids that symbol in that state, in training too."""
        self.logits.copy_(log_rows("probabilities", probabilities, self.logits))

    def forward(self, features: Tensor, columns: Tensor | None = None) -> Tensor:
        """Log probabilities [B, T, P] of symbols [B, T], or [B, T, K] for each sequence's own `columns` [B, K]."""
        rows = self._rows(features, columns)
        table = self.logits.log_softmax(1, torch.promote_types(self.logits.dtype, torch.float32))
        table = nn.functional.pad(table, (1, 0)).T.contiguous()
        return nn.functional.embedding(rows, table) if columns is None else table[rows[..., None], columns[:, None]]

    @torch.no_grad()
    @reads_in_float64
    def statistics(self, features: Tensor, occupancy: Tensor, columns: Tensor | None = None) -> dict[str, Tensor]:
        """The E-step: float64 "counts" [P, V] that add up over batches, under `occupancy` [B, T, P] or [B, T, K]."""
        rows = self._rows(features, columns, occupancy)
        states = torch.arange(self.num_states, device=rows.device) if columns is None else columns[:, None]
        counts = occupancy.new_zeros(self.num_symbols + 1, self.num_states, dtype=torch.float64)
        cells = rows[..., None] * self.num_states + states
        counts.view(-1).scatter_add_(0, cells.flatten(), occupancy.flatten().double())
        return {"counts": counts[1:].T.contiguous()}

    @torch.no_grad()
    @writes_in_float64
    def update(self, statistics: Mapping[str, Tensor], prior_count: float = 1e-3) -> None:
        """The M-step. `prior_count` is added to every count, so that a symbol unseen in training stays possible."""
        if prior_count < 0:
            raise ValueError(f"prior_count must not be negative, got {prior_count}")
        counts = shaped("statistics['counts']", statistics["counts"], self.logits)
        visited = counts.sum(1) > 0
        counts = (counts + prior_count).where(self.logits > -torch.inf, 0)[visited]
        self.logits[visited] = (counts / counts.sum(1, keepdim=True)).log().to(self.logits.dtype)

    @torch.no_grad()
    def initialize(self, frames: Tensor, states: Tensor | None = None) -> None:
        """Start from symbols [N]. `states` [N] gives those that are known, and -1 elsewhere."""
        symbols = self._rows(frames[None])[0]
        frequencies = symbols.bincount(minlength=self.num_symbols + 1)[1:] + 1.0
        # Equal states are a fixed point of EM, so each starts from its own distortion of the overall frequencies.
        counts = frequencies * frequencies.new_empty(self.logits.shape).exponential_()
        counts /= counts.sum(1, keepdim=True)
        if states is not None:
            known = (states >= 0) & (symbols > 0)
            counts.index_put_((states[known], symbols[known] - 1), counts.new_ones(()), accumulate=True)
        self.logits.copy_(counts.log().log_softmax(1))

    @torch.no_grad()
    @reads_in_float64
    def sample(self, states: Tensor) -> Tensor:
        """A symbol drawn from each of `states`."""
        check_states(states, self.num_states)
        return draw(self.probabilities, states)

    def _rows(self, features: Tensor, columns: Tensor | None = None, occupancy: Tensor | None = None) -> Tensor:
        """Each symbol plus one, and zero where it is missing."""
        check_inputs(features, self.logits, columns, occupancy)
        if features.ndim != 2 or features.is_floating_point():
            raise ValueError(f"symbols must be integers of shape [B, T], got {features.dtype} {list(features.shape)}")
        symbols = features.long()
        check_states(symbols.clamp(min=0), self.num_symbols, "symbols")
        return symbols.clamp(min=-1) + 1


def draw(probabilities: Tensor, rows: Tensor) -> Tensor:
    """An index drawn from the row of `probabilities` [P, V] that each of `rows` names, in memory that is not N x V."""
    edges = probabilities.double().cumsum(1)
    # Row p covers p..p + 1 of one sorted line.
    line = edges / edges[:, -1:] + torch.arange(len(edges), device=edges.device)[:, None]
    points = rows + torch.rand(rows.shape, device=rows.device).double()
    return torch.searchsorted(line.flatten(), points, right=True) - rows * edges.shape[1]
