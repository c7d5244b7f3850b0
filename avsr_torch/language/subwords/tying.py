"""Which score columns a unit reads between any two neighbours.

A *context* is a unit with the units before and after it and its place in the word. Silence is the last unit, and is the
same in all contexts.
"""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

FIRST, LAST, PLACES = 1, 2, 4
"""A unit's place has a bit for being the first of its word, and one for being the last."""

MAX_UNITS = 200
"""The table of all contexts then takes 128 MB."""


class Tying(nn.Module):
    """Contexts that read the same columns share an HMM. Columns rise with the unit, and within it with the state.

    A *code* is one number for a state of a context. An alignment in codes holds under any tying of the same units.

    Args:
        sizes: how many columns each unit has.
        states: the most that a unit has.
    """

    hmms: Tensor  # [unit, left, right, place]
    columns: Tensor  # [hmm, state], with -1 past a unit's last state

    def __init__(self, sizes: Sequence[int], num_hmms: int, states: int) -> None:
        super().__init__()
        self.sizes, self.num_hmms, self.states, self.num_columns = list(sizes), num_hmms, states, sum(sizes)
        self.register_buffer("hmms", torch.zeros(*[len(sizes)] * 3, PLACES, dtype=torch.int32))
        self.register_buffer("columns", torch.zeros(num_hmms, states, dtype=torch.int32))

    @classmethod
    def from_tables(cls, tables: Iterable[np.ndarray]) -> "Tying":
        """From each unit's `[left, right, place, state]` of numbers that are equal where states are tied.

        An axis of size 1 stands for all contexts alike.
        """
        hmms: list[np.ndarray] = []
        rows: list[np.ndarray] = []
        for table in tables:
            numbers = np.zeros(table.shape[:3], np.int64)
            for tied in np.moveaxis(table, 3, 0):
                _, first, numbers = np.unique(numbers * (int(tied.max()) + 1) + tied, True, True)
            hmms.append(numbers + sum(len(each) for each in rows))
            rows.append(table.reshape(-1, table.shape[3])[first])
        shape = len(rows), len(rows), PLACES
        return cls._from_rows(np.stack([np.broadcast_to(each, shape) for each in hmms], dtype=np.int32), rows)

    @classmethod
    def without_context(cls, states: Sequence[int]) -> "Tying":
        """A column for each state of each unit."""
        return cls.from_tables(np.zeros((1, 1, 1, count), int) for count in states)

    @classmethod
    def _from_rows(cls, hmms: np.ndarray, rows: Sequence[np.ndarray]) -> "Tying":
        """`rows` has each unit's `[hmm, state]`. Equal numbers under one state become one column."""
        columns = np.full((sum(map(len, rows)), max(each.shape[1] for each in rows)), -1)
        sizes: list[int] = []
        first = 0
        for unit in rows:
            distinct, own = np.unique(unit + np.arange(unit.shape[1]) * (unit.max() + 1), return_inverse=True)
            columns[first : first + len(unit), : unit.shape[1]] = sum(sizes) + own
            first += len(unit)
            sizes.append(len(distinct))
        tying = cls(sizes, *columns.shape)
        tying.hmms, tying.columns = torch.from_numpy(hmms), torch.from_numpy(columns).int()
        return tying

    def shared_with(self, other: "Tying") -> "Tying":
        """The coarsest tying that tells apart all that either of the two does."""
        pairs = zip(self._tables(), other._tables(), strict=True)
        return Tying.from_tables(own * other.num_columns + others for own, others in pairs)

    def columns_under(self, coarser: "Tying") -> Tensor:
        """`[P]`: the column of `coarser` that each of these is a part of."""
        found = np.zeros(self.num_columns, np.int64)
        for own, others in zip(self._tables(), coarser._tables(), strict=True):
            found[own] = others
        return torch.from_numpy(found)

    def product(self, tuples: Sequence[np.ndarray]) -> tuple["Tying", Tensor]:
        """The tying of a product HMM, whose units have the states `tuples`: `[state, stream]` of each stream's state.

        Also `[N, streams]`: the columns of this tying that each of the product's columns joins.
        """
        hmms, columns = self.hmms.numpy(force=True), self.columns.numpy(force=True)
        joined = [columns[own.min() : own.max() + 1][:, states] for own, states in zip(hmms, tuples, strict=True)]
        rows = [np.unique(each.reshape(-1, each.shape[2]), axis=0, return_inverse=True)[1] for each in joined]
        product = Tying._from_rows(hmms, [own.reshape(each.shape[:2]) for own, each in zip(rows, joined, strict=True)])
        parts, numbers = np.zeros((product.num_columns, tuples[0].shape[1]), np.int64), product.columns.numpy()
        parts[numbers[numbers >= 0]] = np.concatenate([each.reshape(-1, each.shape[2]) for each in joined])
        return product, torch.from_numpy(parts)

    def units_of(self, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The units that a path through `columns` [T] passes, and the frame at which each starts."""
        owners = np.searchsorted(np.cumsum(self.sizes), columns, "right")
        starts = np.flatnonzero(np.r_[True, (owners[1:] != owners[:-1]) | (columns[1:] < columns[:-1])])
        return owners[starts], starts

    def codes_of(self, columns: np.ndarray, word_starts: np.ndarray) -> np.ndarray:
        """The codes `[T]` of a path through `columns`. `word_starts` [T] is true where a word or a silence begins."""
        (units, starts), count = self.units_of(columns), len(self.sizes)
        around, first = np.r_[count - 1, units, count - 1], np.r_[True, word_starts[starts[1:]], True]
        places = FIRST * first[:-1] + LAST * first[1:]
        contexts = np.ravel_multi_index((units, around[:-2], around[2:], places), self.hmms.shape)
        contexts[units == count - 1] = self.hmms.numel() - 1
        contexts = contexts.repeat(np.diff(starts, append=len(columns)))
        own = self.columns.numpy(force=True)[self.hmms.numpy(force=True).ravel()[contexts]]
        return (contexts * self.states + (own == columns[:, None]).argmax(1)).astype(np.int32)

    def columns_of(self, codes: Tensor) -> Tensor:
        """Each code's column. -1 stays -1."""
        found = self.columns[self.hmms.flatten()[codes // self.states], codes % self.states]
        return found.masked_fill(codes < 0, -1)

    def parts_of(self, codes: np.ndarray) -> tuple[np.ndarray, ...]:
        """Each code's unit, left unit, right unit, place and state."""
        return np.unravel_index(codes, (*self.hmms.shape, self.states))

    def _tables(self) -> Iterable[np.ndarray]:
        columns = self.columns.numpy(force=True).astype(np.int64)
        for hmms in self.hmms.numpy(force=True):
            yield columns[hmms][..., columns[hmms.flat[0]] >= 0]
