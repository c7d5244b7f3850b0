from itertools import product

import torch

from avsr_torch.emissions import Categorical, GaussianMixture
from avsr_torch.hmm import HMM, Graph, conditional_log_likelihood, sample_paths, topologies


def test_whole_paths_are_drawn_as_often_as_their_posterior_says():
    torch.manual_seed(0)
    source, target = [0, 0, 1, 2, 1, 3, 3, 0, 2], [0, 1, 3, 3, 1, 0, 1, 1, 2]  # a junction, and parallel arcs
    graph = Graph.from_arcs(source, target, torch.randn(9), torch.randn(3), torch.randn(3), num_junctions=1)
    scores = torch.randn(1, 3, 3)
    paths = torch.tensor(list(product(range(3), repeat=3)))
    expected = conditional_log_likelihood(scores.expand(27, -1, -1), graph, paths).exp()
    drawn = sample_paths(scores, graph, samples=100_000)[:, 0]
    frequencies = (drawn @ torch.tensor([9, 3, 1])).bincount(minlength=27) / 100_000
    torch.testing.assert_close(frequencies, expected, atol=0.005, rtol=0)
    assert (frequencies[expected == 0] == 0).all()


def test_padding_and_sequences_without_a_path_are_minus_one():
    scores = torch.zeros(4, 3, 3)
    scores[0, 2] = scores[3] = torch.nan
    graph = topologies.chain(torch.arange(3).expand(4, 3), [2, 3, 1, 1])
    assert sample_paths(scores, graph, [2, 2, 0, 3])[0].tolist() == [[0, 1, -1]] + 3 * [[-1, -1, -1]]


def test_the_only_path_is_drawn_however_far_behind_it_was():
    scores = torch.tensor([[[0.0, 0, 0], [0, -1000, 0], [0, 0, -1000]]])
    assert sample_paths(scores, topologies.chain(range(3))).tolist() == [[[0, 1, 2]]]


def test_samples_of_a_model_have_its_transitions_and_symbols():
    torch.manual_seed(0)
    model = HMM(Categorical(2, 3))
    model.assign([[0.9, 0.1], [0.3, 0.7]], [0, 1])
    model.emissions.assign([[0.5, 0.5, 0], [0, 0.2, 0.8]])
    symbols, states = model.sample(100, batch_size=400)
    assert (states[:, 0] == 1).all()
    for before, after, expected in [
        (states[:, :-1], states[:, 1:], model.transitions),
        (states, symbols, model.emissions.probabilities),
    ]:
        counts = torch.zeros_like(expected).index_put((before, after), torch.ones(()), accumulate=True)
        torch.testing.assert_close(counts / counts.sum(1, keepdim=True), expected, atol=0.015, rtol=0)
        assert (counts[expected == 0] == 0).all()


def test_posterior_samples_keep_known_labels_and_follow_the_seed():
    model, features, labels = HMM(GaussianMixture(3, 1)), torch.zeros(1, 30, 1), torch.tensor([[2, -1, -1] * 10])
    draws = []
    for seed in 0, 0, 1:
        torch.manual_seed(seed)
        draws.append(model.sample_posterior(features, labels=labels, samples=4))
    assert (draws[0][..., ::3] == 2).all()
    assert draws[0].equal(draws[1])
    assert not draws[0].equal(draws[2])
