"""With its defaults, `fit` reaches the optimum where plain EM creeps or is trapped."""

import copy

import numpy as np
import pytest
import torch
from hmmlearn.hmm import CategoricalHMM, GaussianHMM

from avsr_torch.emissions import Categorical, GaussianMixture
from avsr_torch.hmm import HMM

DICE = [[1 / 6] * 6, [0.1] * 5 + [0.5]]


def casino(transitions=((0.95, 0.05), (0.1, 0.9)), faces=DICE):
    model = HMM(Categorical(len(faces), len(faces[0])))
    model.assign(transitions)
    model.emissions.assign(faces)
    return model


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    ("transitions", "faces", "frames"),
    [
        ([[0.96, 0.04], [0.08, 0.92]], [[0.2] * 5, [0.5] + [0.125] * 4], 10_000),
        ([[0.95, 0.05], [0.1, 0.9]], DICE, 15_000),
        ([[0.1, 0.9], [0.9, 0.1]], DICE, 5_000),
    ],
    ids=["five faces", "casino", "alternating"],
)
def test_dice_that_differ_little_reach_the_optimum_nearest_the_true_model(transitions, faces, frames, seed):
    torch.manual_seed(seed)
    source, model = casino(transitions, faces), HMM(Categorical(2, len(faces[0])))
    rolls = source.sample(frames).features
    assert model.fit(rolls).converged
    assert model(rolls) > source(rolls)

    peer = CategoricalHMM(2, init_params="", n_iter=200, tol=1e-3, implementation="scaling")
    peer.startprob_, peer.transmat_, peer.emissionprob_ = np.full(2, 0.5), np.array(transitions), np.array(faces)
    # One sequence says next to nothing about the first state, so a fit that picks the other may lose a nat or two.
    assert model(rolls) > peer.fit(rolls.T.numpy()).score(rolls.T.numpy()) - 2


@pytest.mark.parametrize(
    ("states", "seed", "expected"),
    [(2, 0, -2381.9), (2, 1, -2381.9), (3, 0, -2307.3), (4, 0, -2231.0), (5, 0, -2226.4), (6, 0, -2218.9)],
)
def test_model_selection_is_as_likely_as_the_best_of_ten_starts_of_hmmlearn(states, seed, expected):
    """Two states do best with one narrow and one wide, which k-means never proposes."""
    source = GaussianHMM(4)
    source.startprob_, source.n_features = np.full(4, 0.25), 1
    source.transmat_ = np.array([[3, 4, 2, 1], [1, 2, 3, 4], [5, 2, 1, 2], [2.5] * 4]) / 10
    source.means_, source.covars_ = 2.5 * np.arange(-1, 3)[:, None], np.full((4, 1), 0.5)
    features = torch.tensor(source.sample(1000, random_state=546)[0], dtype=torch.float32)[None]
    torch.manual_seed(seed)
    model = HMM(GaussianMixture(states, 1))
    report = model.fit(features)
    # The data has four states. A spare one fits noise, and has many optima within a nat of each other.
    assert model(features) > expected - (0.1 if states <= 4 else 0.5)
    assert model(features).item() == pytest.approx(1000 * report.log_likelihoods[-1])


@pytest.mark.parametrize("seed", [1, 3, 4])
def test_many_lasting_states_that_overlap_are_all_found(seed):
    torch.manual_seed(0)
    source, model = HMM(GaussianMixture(8, 6)), HMM(GaussianMixture(8, 6))
    source.assign(0.9 * torch.eye(8) + 0.1 / 8)
    source.emissions.assign(means=0.7 * torch.randn(8, 6))
    features = source.sample(1000, batch_size=10).features
    torch.manual_seed(seed)
    model.fit(features)
    assert model.loss(features) < source.loss(features)


def test_momentum_never_lowers_the_likelihood_and_outruns_plain_em():
    torch.manual_seed(0)
    rolls, model = casino().sample(1000, batch_size=5).features, HMM(Categorical(2, 6))
    model.initialize(rolls)
    plain = copy.deepcopy(model)
    history = model.fit(rolls, iterations=30, tolerance=0).log_likelihoods
    assert np.diff(history).min() > -1e-6
    for _ in range(60):
        plain.fit(rolls, iterations=1)
    assert model.loss(rolls) < plain.loss(rolls)


class Counts(torch.nn.Module):
    """A user's own emissions: Poisson, with no `initialize`, and an `update` that writes into its statistics."""

    def __init__(self, rates):
        super().__init__()
        self.num_states, self.rates = len(rates), torch.nn.Parameter(torch.tensor(rates))

    def forward(self, features):
        return torch.distributions.Poisson(self.rates).log_prob(features)

    def statistics(self, features, occupancy):
        return {"frames": occupancy.sum((0, 1)), "events": (occupancy * features).sum((0, 1)), "batches": 1}

    def update(self, statistics):
        self.rates.copy_(statistics["events"].div_(statistics["frames"]))


class StrictCounts(Counts):
    """Spoils its parameters unless the statistics are exactly those of the last E-step."""

    def statistics(self, features, occupancy):
        self.last = super().statistics(features, occupancy)
        return self.last

    def update(self, statistics):
        exact = statistics["events"].equal(self.last["events"])
        super().update(statistics)
        self.rates.mul_(1 if exact else -1)


@pytest.fixture
def events():
    torch.manual_seed(0)
    return torch.poisson(2.0 + 3 * (torch.arange(600) // 30 % 2)).view(1, -1, 1)


@pytest.mark.parametrize("kind", [Counts, StrictCounts])
def test_own_emissions_converge_even_if_they_cannot_take_momentum(events, kind):
    model = HMM(kind([3.0, 4.0]))
    report = model.fit(events)
    assert report.converged
    assert report.diagnostics == []
    assert model.emissions.rates.tolist() == pytest.approx([2, 5], abs=0.3)


@pytest.mark.parametrize(("rates", "named"), [([1.0, 1.0, 1.0], "States 0, 1, 2"), ([1.0, 6.0, 1.0], "States 0, 2")])
def test_the_report_names_states_that_start_equal(events, rates, named):
    with pytest.warns(UserWarning, match=f"{named} were not told apart.*start equal"):
        assert named in str(HMM(Counts(rates)).fit(events))


def test_equal_states_are_not_reported_where_labels_tell_them_apart(events):
    labels = (torch.arange(600) // 30 % 2)[None]
    assert HMM(Counts([1.0, 1.0])).fit(events, labels=labels).diagnostics == []


@pytest.mark.parametrize("labelled", [False, True])
def test_states_that_rightly_end_equal_are_not_reported(labelled):
    torch.manual_seed(0)
    model, states = HMM(Categorical(3, 2)), (torch.arange(300) % 3)[None]
    assert model.fit(states // 2, labels=states if labelled else None).diagnostics == []
    assert sorted(model.emissions.probabilities[:, 0].tolist()) == pytest.approx([0, 1, 1], abs=1e-3)
