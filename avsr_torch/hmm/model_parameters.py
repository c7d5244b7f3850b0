"""Checks on the values that a user or an M-step writes into parameters."""

import torch
from torch import Tensor


def shaped(name: str, values: Tensor, like: Tensor) -> Tensor:
    """Finite `values` (a tensor, array or list) in float64, shaped as `like`. Axes of size one may be left out."""
    values = torch.as_tensor(values, dtype=torch.float64, device=like.device)
    if values.squeeze().shape != like.squeeze().shape:
        raise ValueError(f"{name} must have shape {list(like.shape)}, got {list(values.shape)}")
    if not values.isfinite().all():
        raise ValueError(f"{name} must be finite, got NaN or infinity")
    return values.reshape(like.shape)


def log_rows(name: str, probabilities: Tensor, like: Tensor) -> Tensor:
    """The logarithm of probabilities that are shaped as `like` and add up to one along the last axis."""
    probabilities = shaped(name, probabilities, like)
    totals = probabilities.sum(-1)
    if (probabilities < 0).any() or ((totals - 1).abs() > 0.02).any():
        raise ValueError(
            f"each row of {name} must hold probabilities that add up to 1, got sums from {float(totals.min()):.4g} "
            f"to {float(totals.max()):.4g} and a least value of {float(probabilities.min()):.4g}"
        )
    return probabilities.log()
