"""Gaussian scores and statistics as matrix products, on any device and with gradients.

A Gaussian's log density is a quadratic in the frame, and its statistics are sums of the same monomials.
Frames come in G groups of n, each of which reads its own k states. They lie on the last axis, so that the elementwise
steps vectorise however few states there are.
"""

import torch
from torch import Tensor

from avsr_torch.hmm.tracking import can_inspect

# Counts [P, M], sums [P, M, D], and sums of squares [P, M, D] or of outer products [P, M, D, D].
Moments = tuple[Tensor, Tensor, Tensor]

NEGLIGIBLE_OCCUPANCY = 1e-10
# exp is many times slower where it underflows, and terms this far below the largest change no sum.
LOWEST_EXPONENT = -60.0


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
    """For each full monomial, its two factors among (frame, 1), and how many entries of a symmetric matrix it fills."""
    size = dim + 1
    index = torch.arange((size // 2 + 1) * size, device=device)
    shift, row = index // size, index % size
    return row, (row + shift) % size, torch.where(2 * shift % size == 0, 1, 2)


def chunk_shape(frames: Tensor, width: int) -> tuple[int, int]:
    """How many groups and frames of [G, n, D] to take at once, where each frame needs `width` temporaries."""

    budget = max((2**19 if can_inspect(frames) else 2**26) // width, 256)
    length = max(frames.shape[1], 1)
    return max(budget // length, 1), min(budget, length)


def scores(features: Tensor, columns: Tensor, table: Tensor, centre: Tensor, full: bool) -> Tensor:
    """Features [G, n, D], columns [G, k] and coefficients [P, M, F] about the centre -> log densities [G * n, k]."""
    rows, length = chunk_shape(features, table.shape[2] + columns.shape[1] * table.shape[1])
    pieces = []
    for group, states in zip(features.split(rows), columns.split(rows), strict=True):
        coefficients = table.index_select(0, states.flatten()).unflatten(0, states.shape)
        for chunk in group.split(length, 1):
            frames = chunk.mT.contiguous().to(table.dtype) - centre[:, None]
            offset = 0 * frames.detach().sum(1, keepdim=True)  # NaN where a frame is not finite
            logits = _logits(monomials(frames.nan_to_num(0, 0, 0), full), coefficients)
            if table.shape[1] > 1:
                top = logits.detach().amax(2)
                logits = (logits - top[:, :, None]).clamp(min=LOWEST_EXPONENT).exp().sum(2, keepdim=True).log()
                offset = offset + top
            pieces.append((logits.squeeze(2) + offset).mT.flatten(0, 1))
    return torch.cat(pieces)


def moments(features: Tensor, occupancy: Tensor, columns: Tensor, table: Tensor, origin: Tensor, full: bool) -> Moments:
    """Each component's weighted sums about the origin, given its float64 coefficients [P, M, F] about it."""
    totals, dim = torch.zeros_like(table), len(origin)
    rows, length = chunk_shape(features, table.shape[2] + columns.shape[1] * table.shape[1])
    for row in range(0, len(features), rows):
        states = columns[row : row + rows]
        for start in range(0, features.shape[1], length):
            frames, shares = (x[row : row + rows, start : start + length].mT.double() for x in (features, occupancy))
            shares = torch.nn.functional.threshold(shares, NEGLIGIBLE_OCCUPANCY, 0.0).unsqueeze(2)
            terms = monomials((frames - origin[:, None]).where(shares.sum(1) != 0, 0), full)
            if table.shape[1] > 1:
                shares = shares * _logits(terms, table[states]).softmax(2)
            sums = torch.bmm(shares.flatten(1, 2), terms.mT)
            totals.index_add_(0, states.flatten(), sums.view(-1, *table.shape[1:]))
    if not full:
        return totals[..., -1], totals[..., dim:-1], totals[..., :dim]
    first, second, _ = monomial_pairs(dim, totals.device)
    matrix = totals.new_empty(*totals.shape[:2], dim + 1, dim + 1)
    matrix[..., first, second] = matrix[..., second, first] = totals
    return matrix[..., dim, dim], matrix[..., dim, :dim], matrix[..., :dim, :dim]


def _logits(terms: Tensor, coefficients: Tensor) -> Tensor:
    return torch.bmm(coefficients.flatten(1, 2), terms).unflatten(1, coefficients.shape[1:3])
