import torch
from torch.testing import assert_close

from avsr_torch.emissions import GaussianMixture
from avsr_torch.emissions.aligned import aligned_statistics
from avsr_torch.emissions.transforms import (
    RowStatistics,
    decorrelating,
    speaker_statistics,
    speaker_transforms,
    transformed,
)


def mixture():
    torch.manual_seed(0)
    gaussians = GaussianMixture(12, 4, mixtures=2).requires_grad_(False)
    gaussians.assign(3 * torch.randn(12, 2, 4), torch.rand(12, 2, 4) + 0.3)
    return gaussians


def test_statistics_under_an_alignment_are_those_of_its_occupancy():
    gaussians, frames, states = mixture(), torch.randn(500, 4), torch.randint(2, 11, (500,))
    occupancy = torch.nn.functional.one_hot(states, 12).float()
    assert_close(aligned_statistics(gaussians, frames, states), gaussians.statistics(frames[None], occupancy[None]))
    assert not aligned_statistics(gaussians, frames[:0], states[:0])["counts"].any()


def test_a_speaker_s_distortion_is_undone():
    gaussians, states = mixture(), torch.randint(12, (20_000,))
    frames, distortion = gaussians.sample(states), torch.eye(4, 5) + 0.2 * torch.randn(4, 5)
    heard, found = transformed(frames, distortion), torch.eye(4, 5)[None]
    for _ in range(5):
        statistics = speaker_statistics(gaussians, heard, states, found[0])
        found = speaker_transforms(RowStatistics(*(each[None] for each in statistics)), found, prior=1.0)
    assert (heard - frames).abs().mean() > 0.5 > 0.03 > (transformed(heard, found[0]) - frames).abs().mean()


def test_covariances_that_share_their_axes_become_diagonal():
    torch.manual_seed(0)
    axes = torch.eye(5).double() + 0.3 * torch.randn(5, 5)
    covariances = axes @ (2 * torch.randn(30, 5).double()).exp().diag_embed() @ axes.T
    matrix = decorrelating(covariances, torch.full((30,), 100.0).double())
    rotated = matrix @ covariances @ matrix.T
    deviations = rotated.diagonal(dim1=1, dim2=2).sqrt()
    assert_close(
        rotated / deviations[:, None] / deviations[..., None], torch.eye(5).expand(30, 5, 5).double(), atol=0.02, rtol=0
    )
