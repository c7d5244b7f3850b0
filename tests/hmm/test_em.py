import copy

import numpy as np
import pytest
import torch
from hmmlearn import hmm as peers

from avsr_torch.emissions import Categorical, GaussianMixture
from avsr_torch.hmm import HMM, expectations, log_likelihood, posteriors, topologies
from tests.hmm.oracle import leaves

LENGTHS = [60, 1, 25, 44]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def randomised(emissions):
    model = HMM(emissions).double()
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    return model


def array(tensor):
    return tensor.detach().numpy().copy()


def fit_both(model, peer, frames, iterations, **options):
    peer.startprob_, peer.transmat_, peer.n_iter, peer.tol = (
        array(model.initial),
        array(model.transitions),
        iterations,
        0,
    )
    peer.fit(array(frames).reshape(len(frames), -1), LENGTHS)
    report = model.fit(frames.split(LENGTHS), iterations=iterations, tolerance=0, **options)
    np.testing.assert_allclose(np.array(report.log_likelihoods) * len(frames), peer.monitor_.history)
    np.testing.assert_allclose(array(model.transitions), peer.transmat_, atol=1e-8)
    np.testing.assert_allclose(array(model.initial), peer.startprob_, atol=1e-8)


def regimes(size=4, length=150, gap=5.0):
    """Three states that follow one another in a ring."""
    states = (torch.rand(size, length) < 0.1).cumsum(1) % 3
    return gap * torch.eye(3)[states] + torch.randn(size, length, 3), states


def agreement(states, truth):
    """The share of frames that are right under the best naming of the states."""
    table = (states * 3 + truth).flatten().bincount(minlength=9).view(3, 3)
    return min(table.amax(0).sum(), table.amax(1).sum()) / states.numel()


@pytest.mark.parametrize(("covariance", "kind"), [("diagonal", "diag"), ("full", "full")])
def test_gaussian_em_matches_hmmlearn(covariance, kind):
    model = randomised(GaussianMixture(3, 2, covariance=covariance))
    peer = peers.GaussianHMM(3, kind, init_params="", covars_prior=0)
    peer.means_, peer.covars_ = array(model.emissions.means[:, 0]), array(model.emissions.covariances[:, 0])
    fit_both(model, peer, torch.randn(sum(LENGTHS), 2, dtype=torch.float64), iterations=4)
    np.testing.assert_allclose(array(model.emissions.means[:, 0]), peer.means_)
    np.testing.assert_allclose(array(model.emissions.covariances[:, 0]), peer._covars_)


@pytest.mark.parametrize(("covariance", "kind"), [("diagonal", "diag"), ("full", "full")])
def test_mixture_em_matches_hmmlearn(covariance, kind):
    model = randomised(GaussianMixture(3, 2, 2, covariance))
    mixture, peer = model.emissions, peers.GMMHMM(3, 2, covariance_type=kind, init_params="")
    peer.means_, peer.covars_, peer.weights_ = map(array, (mixture.means, mixture.covariances, mixture.weights))
    before = array(mixture.means)
    fit_both(model, peer, torch.randn(sum(LENGTHS), 2, dtype=torch.float64), iterations=1)
    np.testing.assert_allclose(array(mixture.means), peer.means_)
    np.testing.assert_allclose(array(mixture.weights), peer.weights_)
    # hmmlearn's GMMHMM takes the scatter about the means from before the update.
    moved = peer.means_ - before
    excess = moved**2 if kind == "diag" else moved[..., None] * moved[..., None, :]
    np.testing.assert_allclose(array(mixture.covariances), peer.covars_ - excess)


def test_categorical_em_matches_hmmlearn():
    model, peer = randomised(Categorical(3, 4)), peers.CategoricalHMM(3, init_params="")
    peer.emissionprob_ = array(model.emissions.probabilities)
    fit_both(model, peer, torch.randint(4, (sum(LENGTHS),)), iterations=4, prior_count=0)
    np.testing.assert_allclose(array(model.emissions.probabilities), peer.emissionprob_)


@pytest.mark.parametrize(("covariance", "mixtures"), [("diagonal", 1), ("diagonal", 2), ("full", 2)])
@pytest.mark.parametrize("units", ["plain", "offset", "mixed", "constant"])
def test_fit_finds_the_states_from_scratch_in_any_units(covariance, mixtures, units):
    features, truth = regimes()
    features = {
        "plain": features,
        "offset": features + 1e4,
        "mixed": features * torch.tensor([1e-4, 1, 1e4]),
        "constant": torch.nn.functional.pad(features, (0, 1), value=0.1),
    }[units]
    model = HMM(GaussianMixture(3, features.shape[2], mixtures, covariance))
    report = model.fit(features, iterations=5)
    assert report.diagnostics == []
    assert agreement(model.viterbi(features).states, truth) > 0.99


def test_a_states_components_may_lie_either_side_of_another_state():
    _, truth = regimes()
    features = (8.0 * (truth + 3 * torch.randint(2, truth.shape)))[..., None] + torch.randn(*truth.shape, 1)
    model = HMM(GaussianMixture(3, 1, mixtures=2))
    model.fit(features)
    assert agreement(model.viterbi(features).states, truth) > 0.99


@pytest.mark.parametrize("stay", [0.05, 0.95])
def test_symbols_are_learned_from_scratch_whether_states_last_or_alternate(stay):
    source = HMM(Categorical(2, 4))
    source.assign([[stay, 1 - stay], [1 - stay, stay]])
    source.emissions.assign([[0.5, 0.4, 0.05, 0.05], [0.05, 0.05, 0.4, 0.5]])
    symbols = source.sample(300, batch_size=4).features
    report = HMM(Categorical(np.int64(2), np.int64(4))).fit([*symbols.tolist(), []])
    assert report.log_likelihoods[-1] > -source.loss(symbols) - 0.005


def test_narrow_states_far_apart_keep_their_own_variance():
    features, _ = regimes(gap=1000)
    model = HMM(GaussianMixture(3, 3))
    assert model.fit(features).converged
    torch.testing.assert_close(model.emissions.covariances, torch.ones(3, 1, 3), atol=0.35, rtol=0)


def test_left_to_right_learns_its_stages_in_order_and_keeps_its_zeros():
    stages = [torch.arange(3.0).repeat_interleave(torch.randint(10, 40, (3,))) for _ in range(8)]
    model = HMM(GaussianMixture(3, 1), topology="left_to_right")
    assert model.fit([x[:, None] + 0.4 * torch.randn(len(x), 1) for x in stages]).converged
    torch.testing.assert_close(model.emissions.means.flatten(), torch.arange(3.0), atol=0.1, rtol=0)
    assert (model.transitions > 0).tolist() == [[True, True, False], [False, True, True], [False, False, True]]
    assert model.initial.tolist() == [1, 0, 0]


def test_full_labels_give_the_supervised_estimates():
    features, truth = regimes(gap=0.5)
    model = HMM(GaussianMixture(3, 3))
    model.fit(features, labels=truth)
    counts = (3 * truth[:, :-1] + truth[:, 1:]).flatten().bincount(minlength=9).view(3, 3)
    torch.testing.assert_close(model.transitions, counts / counts.sum(1, keepdim=True))
    torch.testing.assert_close(
        model.emissions.means[:, 0], torch.stack([features[truth == s].mean(0) for s in range(3)])
    )


@pytest.mark.parametrize("form", ["integers", "booleans", "list"])
def test_a_few_labels_name_the_states(form):
    features, truth = regimes()
    labels = truth.where((torch.rand(truth.shape) < 0.03) & (truth != 1), -1)
    allowed = torch.eye(3).bool()[labels] | (labels < 0)[..., None]
    model = HMM(GaussianMixture(3, 3))
    model.fit(features, labels={"integers": labels, "booleans": allowed, "list": labels.tolist()}[form])
    assert (model.viterbi(features).states == truth).float().mean() > 0.99


def test_padding_lists_and_arrays_fit_the_same_model():
    features, lengths = regimes()[0].double(), [150, 0, 1, 40]
    sequences = [array(x[:length]) for x, length in zip(features, lengths, strict=True)]
    features[torch.arange(150) >= torch.tensor(lengths)[:, None]] = torch.inf
    first = randomised(GaussianMixture(3, 3))
    second = copy.deepcopy(first)
    first.fit(features, lengths, iterations=2)
    second.fit([sequences[b] for b in (3, 2, 0)], iterations=2)
    torch.testing.assert_close(first.state_dict(), second.state_dict())


def test_missing_frames_are_bridged_and_not_learned_from():
    features, truth = regimes()
    missing = torch.rand(truth.shape) < 0.3
    features = (features + 100).masked_fill(missing[..., None], torch.nan)
    model = HMM(GaussianMixture(3, 3))
    report = model.fit(features)
    assert model.emissions.means.min() > 99
    assert agreement(model.viterbi(features).states, truth) > 0.93
    assert report.log_likelihoods[-1] == pytest.approx(-model.loss(features).item())


def test_a_short_sequence_is_skipped_and_counted():
    model = HMM(GaussianMixture(3, 1), topology="left_to_right").restrict(ends=[False, False, True])
    sequences = [torch.randn(length, 1) for length in (40, 2, 50)]
    with pytest.warns(UserWarning, match="Sequence 1 was skipped"):
        assert model.fit(sequences, iterations=2).skipped == [1]
    with pytest.raises(ValueError, match="has 2 frames, and the model needs at least 3"):
        model.fit(sequences[1:2])


def test_the_report_names_states_that_are_unused_rare_or_never_left():
    features = torch.cat([torch.randn(20), torch.tensor([40.0]), 80 + torch.randn(20)]).view(1, -1, 1)
    model = HMM(GaussianMixture(4, 1))
    model.emissions.assign(means=[0, 40, 80, 500])
    with pytest.warns(UserWarning, match="State"):
        report = str(model.fit(features))
    for finding in "converged", "State 3 was never visited", "State 1 was fitted to one", "State 2 was never left":
        assert finding in report
    assert model(features).isfinite().all()


def test_the_report_says_when_the_likelihood_falls_or_em_is_cut_short():
    features, _ = regimes()
    model = HMM(GaussianMixture(3, 3))
    with pytest.warns(UserWarning, match="likelihood fell by .* after update 1"):
        report = model.fit(features, iterations=2, variance_floor=10)
    assert not report.converged
    assert "call fit again" in str(report)


@pytest.mark.parametrize("covariance", ["diagonal", "full"])
def test_the_report_counts_the_variances_that_were_floored(covariance):
    features, truth = regimes()
    assert "floored" not in str(HMM(GaussianMixture(3, 3, covariance=covariance)).fit(features, labels=truth))
    features[..., 0][truth < 2] = 1
    report = HMM(GaussianMixture(3, 3, covariance=covariance)).fit(features, labels=truth)
    assert report.floored == 2
    assert "2 variances were floored" in str(report)


def test_fit_gives_the_same_model_under_inference_mode():
    features, _ = regimes()
    model = HMM(GaussianMixture(3, 3))
    model.initialize(features)
    twin = copy.deepcopy(model)
    with torch.inference_mode():
        report = twin.fit(features, iterations=2)
    assert report == model.fit(features, iterations=2)


@pytest.mark.parametrize("per_sequence", [False, True])
def test_expectations_are_the_gradients_of_the_likelihood(per_sequence):
    graph = topologies.chain([[0, 1, 0], [1, 1, 0]] if per_sequence else [0, 1, 0])
    tensors, graph = leaves(torch.randn(2, 6, 2, dtype=torch.float64), graph)
    total = log_likelihood(tensors[0], graph, [6, 4])
    expected = total, *torch.autograd.grad(total.sum(), tensors[:3])
    torch.testing.assert_close(tuple(expectations(tensors[0], graph, [6, 4])), expected)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_expectations_sum_tied_states_with_gradients_off(mode):
    scores, graph = torch.randn(2, 6, 2), topologies.chain([0, 1, 0])
    with mode():
        found = expectations(scores, graph, [6, 2])
    torch.testing.assert_close(found.occupancy[..., 0], posteriors(scores, graph, [6, 2])[..., ::2].sum(2))
    assert found.weight_counts.tolist() == pytest.approx([3, 2])
    assert found.initial_counts.tolist() == pytest.approx([1, 0, 0])
