"""Gaussian scores and statistics as matrix products with the monomials of each frame.

A Gaussian's log density is a quadratic in the frame, and its statistics are weighted sums of the same monomials.
Everything here has frames on the last axis, so that the elementwise steps vectorise however few states there are.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from avsr_torch.emissions.checks import can_inspect

# Frames [G, n, D], the states that each of the G groups reads [G, k], and their occupancy [G, n, k].
Groups = tuple[Tensor, Tensor, Tensor]

_NEGLIGIBLE_OCCUPANCY = 1e-10
# exp is many times slower where it underflows, and terms this far below the largest change no sum.
_LOWEST_EXPONENT = -60.0


def monomials(frames: Tensor, full: bool) -> Tensor:
    """[G, D, n] -> [G, F, n]: squares, values and a one, or for `full` the products that `monomial_pairs` lists."""
    ones = torch.ones_like(frames[:, :1])
    if not full:
        return torch.cat([frames.square(), frames, ones], 1)
    # Rotations by up to half a turn reach every pair in one product, at half the cost of an outer product.
    size = frames.shape[1] + 1
    twice = torch.cat([frames, ones, frames[:, : size // 2]], 1)
    return (twice[:, None, :size] * twice.unfold(1, size, 1).mT).flatten(1, 2)


def monomial_pairs(dim: int, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """For each full monomial, its two factors among (frame, 1), and how many entries of a symmetric matrix it bears."""
    size = dim + 1
    index = torch.arange((size // 2 + 1) * size, device=device)
    shift, row = index // size, index % size
    return row, (row + shift) % size, torch.where(2 * shift % size == 0, 1, 2)


def chunk_shape(frames: Tensor, width: int) -> tuple[int, int]:
    """How many groups and frames of [G, n, D] to take at once, where each frame needs `width` temporaries."""

    budget = max((2**19 if can_inspect(frames) else 2**26) // width, 256)
    length = max(frames.shape[1], 1)
    return max(budget // length, 1), min(budget, length)


def mixture_scores(terms: Tensor, coefficients: Tensor) -> Tensor:
    """Monomials [G, F, n] and coefficients [G, k, M, F] -> the log density of each mixture, [G, k, n]."""
    logits = _logits(terms, coefficients)
    if logits.shape[2] == 1:
        return logits.squeeze(2)
    top = logits.detach().amax(2, keepdim=True)
    return logits.sub_(top).clamp_(min=_LOWEST_EXPONENT).exp_().sum(2).log_() + top.squeeze(2)


def weighted_sums(terms: Tensor, coefficients: Tensor, occupancy: Tensor) -> Tensor:
    """Each component's sum of the monomials, [G, k, M, F], under the states' occupancy [G, k, n]."""
    shares = occupancy.unsqueeze(2)
    if coefficients.shape[2] > 1:
        logits = _logits(terms, coefficients)
        logits.sub_(logits.amax(2, keepdim=True)).clamp_(min=_LOWEST_EXPONENT).exp_()
        shares = logits.mul_(shares / logits.sum(2, keepdim=True))
    return torch.bmm(shares.flatten(1, 2), terms.mT).view(coefficients.shape)


def occupied_groups(
    features: Tensor, occupancy: Tensor, columns: Tensor, mixtures: int, width: int
) -> Iterator[Groups]:
    """Chunks that cover every occupied pair of frame and state, with finite values in all other frames."""
    occupied = (occupancy <= _NEGLIGIBLE_OCCUPANCY).logical_not_()  # NaN counts, so that it is reported
    pairs = int(occupied.count_nonzero())
    count = occupancy.shape[2]
    # In multiply-adds a monomial: building it costs about 30, and thin products run at half speed.
    if pairs * (40 + 2 * mixtures) < occupancy.shape[0] * occupancy.shape[1] * (30 + count * mixtures):
        yield from _groups_by_state(features, occupancy, columns, occupied, width)
        return
    rows, length = chunk_shape(features, width + count * mixtures)
    for row in range(0, len(features), rows):
        for start in range(0, features.shape[1], length):
            part = slice(row, row + rows), slice(start, start + length)
            shares = torch.nn.functional.threshold(occupancy[part], _NEGLIGIBLE_OCCUPANCY, 0.0)
            yield features[part].where(shares.sum(2, keepdim=True) != 0, 0), columns[part[0]], shares


def _groups_by_state(
    features: Tensor, occupancy: Tensor, columns: Tensor, occupied: Tensor, width: int
) -> Iterator[Groups]:
    """Sort the occupied pairs into blocks of one state each: a sharp alignment then costs its length, not T x K."""
    sequence, time, column = occupied.nonzero(as_tuple=True)
    if not len(sequence):
        return
    state, order = columns[sequence, column].sort(stable=True)
    states, counts = state.unique_consecutive(return_counts=True)
    size = min(max(len(state) // len(states) // 4, 16), 256)
    blocks = (counts + size - 1) // size
    # Slots past a state's last pair repeat that pair with no weight.
    last = (counts.cumsum(0) - 1).repeat_interleave(blocks)[:, None]
    first = (counts.cumsum(0) - counts - (blocks.cumsum(0) - blocks) * size).repeat_interleave(blocks)[:, None]
    slots = first + torch.arange(len(first) * size, device=state.device).view(-1, size)
    pair = order.take(slots.minimum(last))
    frame = (sequence * features.shape[1] + time).take(pair)
    shares = occupancy[sequence, time, column].take(pair).where(slots <= last, 0).unsqueeze(2)
    owners = states.repeat_interleave(blocks)[:, None]
    rows = chunk_shape(shares, width)[0]
    flat = features.flatten(0, 1)
    for index, owner, share in zip(frame.split(rows), owners.split(rows), shares.split(rows), strict=True):
        yield flat.index_select(0, index.flatten()).unflatten(0, index.shape), owner, share


def _logits(terms: Tensor, coefficients: Tensor) -> Tensor:
    return torch.bmm(coefficients.flatten(1, 2), terms).unflatten(1, coefficients.shape[1:3])
