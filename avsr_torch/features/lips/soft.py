"""Smooth stand-ins for filtering, clipping and choosing, so that a contour moves continuously with the picture."""

import torch
from torch import Tensor

# Products of three probabilities must stay normal float32 numbers: subnormal ones slow a CPU a hundredfold.
_LEAST_LOG = -25.0


def bell(deviations: Tensor) -> Tensor:
    """A Gaussian of height 1, at so many standard deviations."""
    return (-0.5 * deviations.square()).clamp(min=_LEAST_LOG).exp()


def smoothing(size: int, sigma: float) -> Tensor:
    """The matrix [from, to] of a Gaussian blur. On axes as short as a crop's, a product is faster than a filter."""
    positions = torch.arange(size)
    weights = bell((positions[:, None] - positions) / sigma)
    return weights / weights.sum(0)


def saturate(values: Tensor, limit: float) -> Tensor:
    """Leaves small `values` alone and keeps the rest within `limit`, so that no one strong edge outvotes a contour."""
    return (values / limit).tanh_() * limit


def odds(scores: Tensor) -> Tensor:
    """exp(scores) [..., A, B], relative to the best of each [A, B]."""
    return (scores - scores.amax((-2, -1), keepdim=True)).clamp_(min=_LEAST_LOG).exp_()
