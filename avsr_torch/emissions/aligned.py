"""The statistics of Gaussian mixtures under an alignment, where each frame belongs to one state."""

import torch
from torch import Tensor

from avsr_torch.emissions.gaussian import GaussianMixture

_GROUP = 32  # frames of one state, which the kernels score side by side


def aligned_statistics(gaussians: GaussianMixture, frames: Tensor, states: Tensor) -> dict[str, Tensor]:
    """`gaussians.statistics` of `frames` [N, D] that are known to be in `states` [N]."""
    states, order = states.sort(stable=True)
    counts = states.bincount(minlength=gaussians.num_states)
    groups = (counts + _GROUP - 1) // _GROUP
    gaps = _GROUP * groups - counts  # each state's last group is padded
    cells = torch.arange(len(states), device=states.device) + (gaps.cumsum(0) - gaps)[states]
    columns = torch.repeat_interleave(groups)[:, None]
    packed, occupancy = (frames.new_zeros(len(columns) * _GROUP, width) for width in (frames.shape[1], 1))
    packed[cells], occupancy[cells] = frames[order], 1.0
    return gaussians.statistics(packed.unflatten(0, (-1, _GROUP)), occupancy.unflatten(0, (-1, _GROUP)), columns)
