"""Linear maps learned from the training set: standardisation, PCA and LDA.

Each has `statistics`, which are additive float64 sums over frames, and `update`, which sets the map from their total.
"""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

_CONSTANT = 1e-10  # a feature whose variance is below this share of its mean square holds only rounding error
_RIDGE = 10.0


class Standardise(nn.Module):
    """Gives each feature mean 0 and variance 1. A constant feature is only centred."""

    mean: Tensor
    scale: Tensor

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(dim))
        self.register_buffer("scale", torch.ones(dim))

    def forward(self, values: Tensor) -> Tensor:
        return (values - self.mean) * self.scale

    def statistics(self, values: Tensor) -> dict[str, Tensor]:
        values = values.double()
        return {"count": values.new_tensor(len(values)), "sum": values.sum(0), "squares": values.square().sum(0)}

    def update(self, statistics: Mapping[str, Tensor]) -> None:
        mean, squares = statistics["sum"] / statistics["count"], statistics["squares"] / statistics["count"]
        variance = squares - mean.square()
        self.mean.copy_(mean)
        self.scale.copy_(torch.where(variance > _CONSTANT * squares.clamp(min=_CONSTANT), variance.rsqrt(), 1.0))


class _Projection(nn.Module):
    mean: Tensor
    axes: Tensor

    def __init__(self, dim: int, components: int) -> None:
        super().__init__()
        if not 0 < components <= dim:
            raise ValueError(f"expected 1 to {dim} components from {dim} features, got {components}")
        self.register_buffer("mean", torch.zeros(dim))
        self.register_buffer("axes", torch.eye(dim, components))

    def forward(self, values: Tensor) -> Tensor:
        return (values - self.mean) @ self.axes

    def _set(self, mean: Tensor, rising_axes: Tensor) -> None:
        axes = rising_axes.flip(1)[:, : self.axes.shape[1]]
        # An eigenvector's sign is arbitrary. Fixing it keeps rounding from flipping a feature between runs.
        self.axes.copy_(axes * axes.gather(0, axes.abs().argmax(0, keepdim=True)).sign())
        self.mean.copy_(mean)


class PCA(_Projection):
    """Keeps the `components` directions of largest variance."""

    def statistics(self, values: Tensor) -> dict[str, Tensor]:
        values = values.double()
        return {"count": values.new_tensor(len(values)), "sum": values.sum(0), "products": values.T @ values}

    def update(self, statistics: Mapping[str, Tensor]) -> None:
        mean = statistics["sum"] / statistics["count"]
        covariance = statistics["products"] / statistics["count"] - mean.outer(mean)
        self._set(mean, torch.linalg.eigh(covariance).eigenvectors)


class LDA(_Projection):
    """Keeps the `components` directions that best separate the frames' classes."""

    def statistics(self, values: Tensor, classes: Tensor, num_classes: int) -> dict[str, Tensor]:
        values = values.double()
        return {
            "counts": torch.bincount(classes, minlength=num_classes).double(),
            "sums": values.new_zeros(num_classes, values.shape[1]).index_add_(0, classes, values),
            "products": values.T @ values,
        }

    def update(self, statistics: Mapping[str, Tensor]) -> None:
        counts, sums = statistics["counts"], statistics["sums"]
        count, mean = counts.sum(), sums.sum(0) / counts.sum()
        of_means = sums.T @ (sums / counts.clamp(min=1)[:, None]) / count
        within, between = statistics["products"] / count - of_means, of_means - mean.outer(mean)
        # Neighbouring frames are nearly the same, so a small corpus has directions with no variance by
        # chance. The ridge fades as the frames come to outnumber the features.
        spread = (within + between).diagonal()
        ridge = (_RIDGE * len(mean) / count + 1e-6) * torch.where(spread > 0, spread, 1.0)
        whiten = torch.linalg.inv(torch.linalg.cholesky(within + ridge.diag())).T
        self._set(mean, whiten @ torch.linalg.eigh(whiten.T @ between @ whiten).eigenvectors)
