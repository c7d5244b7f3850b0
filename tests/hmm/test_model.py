import copy
import pickle

import pytest
import torch

from avsr_torch.emissions import Categorical, GaussianMixture
from avsr_torch.hmm import HMM


@pytest.fixture
def model():
    torch.manual_seed(0)
    model = HMM(GaussianMixture(3, 2))
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter)
    return model


@pytest.mark.parametrize("neural", [False, True])
def test_nan_padding_changes_no_value_or_gradient(model, neural):
    model = HMM(torch.nn.Linear(2, 3), 3) if neural else model
    features, lengths, parameters = torch.randn(3, 5, 2), [5, 0, 1], list(model.parameters())
    features[1], features[2, 1:, 0] = torch.nan, torch.nan
    actual, expected = (
        model(features, lengths),
        torch.cat([model(features[b, None, :n]) for b, n in enumerate(lengths)]),
    )
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(*(torch.autograd.grad(x.sum(), parameters) for x in (actual, expected)))


def test_filtering_is_the_posterior_of_each_prefix_and_predicts_over_missing_frames(model):
    features = torch.randn(2, 5, 2)
    features[:, 4] = torch.nan
    filtered = model.filter(features)
    for t in range(5):
        torch.testing.assert_close(filtered[:, t], model.posteriors(features[:, : t + 1])[:, t])
    torch.testing.assert_close(filtered[:, 4], filtered[:, 3] @ model.transitions)


def test_a_missing_symbol_is_summed_out():
    model = HMM(Categorical(2, 3))
    torch.nn.init.normal_(model.emissions.logits)
    torch.testing.assert_close(model([[0, -1, 2]])[0], model([[0, symbol, 2] for symbol in range(3)]).logsumexp(0))


def test_an_optimiser_reaches_the_optimum_of_em_and_keeps_forbidden_arcs_at_zero():
    torch.manual_seed(0)
    features = torch.randn(6, 16, 1) + 4 * (torch.arange(16) > 5)[:, None]
    model = HMM(GaussianMixture(2, 1), topology="left_to_right")
    best = copy.deepcopy(model).fit(features).log_likelihoods[-1]
    model.initialize(features)
    optimiser = torch.optim.AdamW(model.parameters(), lr=0.05)
    for _ in range(80):
        optimiser.zero_grad()
        model.loss(features).backward()
        optimiser.step()
    assert -model.loss(features).item() == pytest.approx(best, abs=2e-3)
    assert model.transitions[1, 0] == 0


def test_copies_and_state_dicts_carry_the_topology(model):
    features, other = torch.randn(2, 6, 2), HMM(GaussianMixture(3, 2), topology="left_to_right")
    model.assign(transitions=[[0, 0.5, 0.5], [1, 0, 0], [0.2, 0, 0.8]])
    other.load_state_dict(model.state_dict())
    for twin in other, copy.deepcopy(model), pickle.loads(pickle.dumps(model)):
        assert twin(features).equal(model(features))


def test_the_loss_compiles_as_one_graph_and_runs_under_autocast(model):
    features, lengths = torch.randn(2, 6, 2), torch.tensor([6, 3])
    expected = model.loss(features, lengths)
    torch.testing.assert_close(torch.compile(model.loss, fullgraph=True, backend="eager")(features, lengths), expected)
    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(model.loss(features, lengths), expected)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.fit(torch.zeros(9, 2)), r"got torch.float32 \[9, 2\]. Write x\[None\]"),
        (lambda m: HMM(GaussianMixture(3, 2)).fit(torch.zeros(4, 9, 5)), r"\[B, T, 2\], got \[4, 9, 5\]"),
        (lambda m: m.fit(torch.tensor([[[0, 0]], [[0, torch.nan]]])), "frame 0 of sequence 1 is infinite or partly"),
        (lambda m: m.fit(torch.full((1, 3, 2), torch.nan)), "at least one frame"),
        (lambda m: m.fit(torch.zeros(1, 3, 2), [4]), "between 0 and 3, got 4"),
        (lambda m: m.fit([torch.zeros(3, 2), torch.zeros(3, 1)]), r"sequence 1 has \[3, 1\]"),
        (lambda m: m.fit([torch.zeros(3, 2)], labels=[[0, 1]]), "sequence 0 has 3 frames, but 2 labels"),
        (lambda m: m.fit(torch.zeros(1, 2, 2), labels=[[0, 3]]), "between 0 and 2, got 3"),
        (lambda m: m([torch.zeros(3, 2), torch.zeros(1, 2)], labels=[[0], [0, 1, 2]]), "3 frames, but 1 labels"),
        (lambda m: m([torch.zeros(3, 2)], [3]), "lengths go with a padded tensor"),
        (lambda m: m.assign(transitions=torch.ones(3, 3)), "add up to 1, got sums from 3"),
        (lambda m: m.restrict(arcs=torch.eye(3).log()), "must be booleans"),
        (lambda m: HMM(3), "must be a module"),
        (lambda m: HMM(m.emissions, topology="chain"), "'ergodic' or 'left_to_right', got 'chain'"),
        (lambda m: HMM(torch.nn.Linear(2, 3)), "num_states must be a positive integer, got None"),
        (lambda m: HMM(torch.nn.Linear(2, 3), 4)(torch.zeros(1, 5, 2)), r"\[1, 5, 4\], got \[1, 5, 3\]"),
        (lambda m: HMM(torch.nn.Linear(2, 3), 3).fit(torch.zeros(1, 5, 2)), "Linear lacks.*optimiser"),
    ],
)
def test_bad_arguments_are_explained(model, call, message):
    with pytest.raises(ValueError, match=message):
        call(model)


def test_a_model_loaded_under_inference_mode_can_still_be_trained(model):
    with torch.inference_mode():
        model.load_state_dict(model.state_dict())
    model.loss(torch.randn(2, 5, 2)).backward()
    assert model.transition_logits.grad.any()


def test_a_model_can_be_made_on_the_meta_device_and_loaded_later(model):
    with torch.device("meta"):
        empty = HMM(GaussianMixture(3, 2))
    empty.load_state_dict(model.state_dict(), assign=True)
    features = torch.randn(2, 5, 2)
    assert empty(features).equal(model(features))
