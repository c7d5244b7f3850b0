import pytest
import torch
from torch import nn

from avsr_torch.emissions import NeuralEmissions, PictureNetwork, TemporalNetwork


class WholeClip(nn.Linear):
    def forward(self, features):
        return super().forward(features.flatten(2) - features.flatten(2).mean((0, 1)))


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.mark.parametrize("make", [TemporalNetwork, PictureNetwork, lambda shape, states: WholeClip(35, states)])
def test_scores_depend_on_neither_the_batch_nor_its_padding(make):
    emissions = NeuralEmissions(make((5, 7), 6), 6, (5, 7), stride=4).eval()
    features = torch.randn(4, 50, 35)
    features[1, 21:], features[2, 30:], features[3] = 0, torch.nan, 0
    scores = emissions(features)
    for row, length in enumerate([50, 21, 30]):
        assert torch.equal(scores[row, :length], emissions(features[row : row + 1, :length])[0])
    assert not scores[3].any() and scores.isfinite().all()
    columns = torch.tensor([[5, 0]]).expand(4, 2)
    assert torch.equal(emissions(features, columns), scores[..., [5, 0]])


@pytest.mark.parametrize("make", [TemporalNetwork, PictureNetwork])
def test_a_network_looks_exactly_its_reach_ahead(make):
    network, features = make((4, 6), 3).eval(), torch.randn(1, 60, 4, 6, requires_grad=True)
    network(features)[0, 20, 0].backward()
    assert features.grad[0].flatten(1).any(1).nonzero().max() == 20 + network.reach


def test_the_prior_scores_zero_and_doubt_bounds_a_veto():
    emissions = NeuralEmissions(nn.Identity(), 3, [3], doubt=0.01)
    prior = torch.tensor([0.5, 0.3, 0.2])
    emissions.log_prior.copy_(prior.log())
    scores = emissions(torch.stack([prior.log(), torch.tensor([500.0, 0, 0])])[None])[0]
    torch.testing.assert_close(scores.exp(), torch.tensor([[1, 1, 1], [1.99, 0.01, 0.01]]))


def test_wrong_shapes_are_named():
    with pytest.raises(ValueError, match=r"\[B, T, 3\]"):
        NeuralEmissions(nn.Identity(), 3, [3])(torch.ones(1, 4, 2))
    with pytest.raises(ValueError, match=r"Identity must return logits of shape \[1, 4, 5\]"):
        NeuralEmissions(nn.Identity(), 5, [3])(torch.ones(1, 4, 3))
