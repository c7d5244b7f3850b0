"""Linear maps of the features under which diagonal Gaussians are likeliest (Gales, 1998 and 1999).

A semi-tied covariance (MLLT) is one map for all speakers, which decorrelates the features within each state.
Feature-space MLLR is an affine map for each speaker, which moves their frames to the Gaussians.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from avsr_torch.emissions.gaussian import GaussianMixture

_SWEEPS, _ROUNDS = 8, 6
_CHUNK = 1024  # frames whose outer products are in memory at once


class RowStatistics(NamedTuple):
    """The likelihood of a map `[A b]` is `frames log |det A|`, plus `w linear - w quadratic w / 2` for each row `w`."""

    quadratic: Tensor  # [..., D, D + 1, D + 1]
    linear: Tensor  # [..., D, D + 1]
    frames: Tensor  # [...]


def transformed(frames: Tensor, transform: Tensor) -> Tensor:
    """Frames `[..., D]` under an affine map `[D, D + 1]`."""
    return nn.functional.linear(frames, transform[:, :-1], transform[:, -1])


def decorrelating(covariances: Tensor, counts: Tensor) -> Tensor:
    """The MLLT `[D, D]` of states with full `covariances` [P, D, D] and so many frames `[P]`."""
    dim, flat = covariances.shape[1], covariances.flatten(1)
    matrix = torch.eye(dim, dtype=flat.dtype, device=flat.device)
    for _ in range(_ROUNDS):
        variances = flat @ (matrix[:, :, None] * matrix[:, None]).flatten(1).T
        quadratic = ((counts[:, None] / variances).T @ flat).view(dim, dim, dim)
        matrix = _maximised(matrix, RowStatistics(quadratic, torch.zeros_like(matrix), counts.sum()))
    return matrix


def speaker_statistics(gaussians: GaussianMixture, frames: Tensor, states: Tensor, current: Tensor) -> RowStatistics:
    """Of a speaker's `frames` [N, D] in `states` [N]. They are shared among the components under the map `current`."""
    dim = frames.shape[1]
    precisions = (-gaussians.log_variances).exp()
    log_peaks = gaussians.logits - 0.5 * gaussians.log_variances.sum(2)
    quadratic, linear = (frames.new_zeros(dim, size, dtype=torch.float64) for size in ((dim + 1) ** 2, dim + 1))
    for chunk, own in zip(frames.split(_CHUNK), states.split(_CHUNK), strict=True):
        means, weights = gaussians.means[own], precisions[own]
        distances = (transformed(chunk, current)[:, None] - means).square_().mul_(weights).sum(2)
        weights *= (log_peaks[own] - 0.5 * distances).softmax(1)[..., None]
        extended = nn.functional.pad(chunk, (0, 1), value=1.0)
        quadratic += weights.sum(1).T @ (extended[:, :, None] * extended[:, None]).flatten(1)
        linear += (weights * means).sum(1).T @ extended
    return RowStatistics(quadratic.view(dim, dim + 1, dim + 1), linear, linear.new_tensor(len(frames)))


def speaker_transforms(statistics: RowStatistics, current: Tensor, prior: float) -> Tensor:
    """Each speaker's map `[S, D, D + 1]`, from `current`, with `prior` frames' worth of pull towards the identity."""
    quadratic, linear, count = statistics
    pull = prior * torch.eye(linear.shape[-1], dtype=linear.dtype, device=linear.device)
    return _maximised(current.to(linear), RowStatistics(quadratic + pull, linear + pull[:-1], count)).to(current)


def _maximised(start: Tensor, statistics: RowStatistics) -> Tensor:
    """Sets each row in turn to its best value given the others, which has a closed form."""
    rows, dim, count = start.clone(), start.shape[-2], statistics.frames[..., None, None]
    spreads = torch.linalg.inv(statistics.quadratic)
    centres = spreads @ statistics.linear[..., None]
    for _ in range(_SWEEPS):
        inverse = torch.linalg.inv(rows[..., :dim])
        for index in range(dim):
            cofactors = inverse[..., index, None]  # up to a factor
            step, centre = spreads[..., index, :, :dim] @ cofactors, centres[..., index, :, :]
            a, b = cofactors.mT @ step[..., :dim, :], cofactors.mT @ centre[..., :dim, :]
            row = (centre + step * ((b.square() + 4 * a * count).sqrt() - b) / (2 * a)).mT
            change = (row - rows[..., index, None, :])[..., :dim] @ inverse
            inverse = inverse - cofactors @ change / (1 + change[..., index, None])  # by Sherman and Morrison
            rows[..., index, None, :] = row
    return rows
