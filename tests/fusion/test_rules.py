"""The rules against the equations of Seymour, Ming and Stewart, worked out by hand on three states."""

import math

import pytest
import torch
from torch.testing import assert_close

from avsr_torch.emissions import GaussianMixture
from avsr_torch.fusion import ConcatenatedStream, Concatenation, MaxStreamPosterior, SingleStream, WeightedProduct

DIMS = {"audio": 2, "video": 3}


def logs(*values):
    return torch.tensor([[values]], dtype=torch.float64).log()


# Raised to 1/2 and 1/3, these are (0.6, 0.3, 0.1) and (0.1, 0.2, 0.2).
SCORES = {"audio": logs(0.36, 0.09, 0.01), "video": logs(0.001, 0.008, 0.008)}
YES, NO = torch.tensor([[True]]), torch.tensor([[False]])


def test_equation_1_joins_features_in_the_order_of_the_streams():
    features = {"video": torch.tensor([[[3.0], [6.0]]]), "audio": torch.tensor([[[1.0, 2.0], [4.0, 5.0]]])}
    joined, valid = Concatenation(["audio", "video"])(features, {"video": torch.tensor([[True, False]])})
    assert joined.tolist() == [[[1, 2, 3], [4, 5, 6]]]
    assert valid.tolist() == [[True, False]]


def test_equation_2_is_the_likelihood_of_the_joined_features_under_diagonal_gaussians():
    torch.manual_seed(0)
    means, variances, features = torch.randn(4, 5), torch.rand(4, 5) + 0.5, torch.randn(2, 6, 5)

    def scores(part):
        model = GaussianMixture(4, len(range(5)[part]))
        model.assign(means[:, part], variances[:, part])
        return model(features[..., part])

    product = WeightedProduct({"audio": 1, "video": 1})({"audio": scores(slice(2)), "video": scores(slice(2, 5))})
    assert_close(product, scores(slice(5)))


def test_equation_3_takes_each_likelihood_to_one_over_its_dimension():
    assert_close(WeightedProduct({"audio": 1, "video": 1}, DIMS)(SCORES), logs(0.06, 0.06, 0.02))


def test_equation_4_adds_the_stream_exponents():
    expected = logs(0.6**0.7 * 0.1**0.3, 0.3**0.7 * 0.2**0.3, 0.1**0.7 * 0.2**0.3)
    assert_close(WeightedProduct({"audio": 0.7, "video": 0.3}, DIMS)(SCORES), expected)


def test_equation_9_takes_the_largest_posterior_of_each_state():
    # Equations 5, 6 and 7 give (0.6, 0.3, 0.1), (0.2, 0.4, 0.4) and (3/7, 3/7, 1/7).
    assert_close(MaxStreamPosterior(DIMS)(SCORES), logs(0.6, 3 / 7, 0.4))


def test_equations_5_to_7_take_a_prior():
    # With the prior (1/4, 1/4, 1/2): (6, 3, 2) / 11, (1, 2, 4) / 7 and (3, 3, 2) / 8.
    fused = MaxStreamPosterior(DIMS)(SCORES, log_prior=logs(0.25, 0.25, 0.5)[0, 0])
    assert_close(fused, logs(6 / 11, 3 / 8, 4 / 7))


def test_mwsp_takes_the_largest_posterior_over_a_grid_of_weights():
    halves = [math.sqrt(0.06), math.sqrt(0.06), math.sqrt(0.02)]
    assert halves[1] / sum(halves) < 0.4
    assert_close(MaxStreamPosterior(DIMS, steps=2)(SCORES), logs(0.6, 0.4, 0.4))
    assert len(MaxStreamPosterior(DIMS, steps=10).combinations) == 11


def test_msp_says_which_combination_was_surest():
    rule = MaxStreamPosterior(DIMS)
    assert rule.combinations[int(rule.choices(SCORES))] == {"audio": 1}
    assert rule.combinations[int(rule.choices(SCORES, {"audio": NO}))] == {"video": 1}
    assert int(rule.choices(SCORES, {"audio": NO, "video": NO})) == -1


def test_msp_over_three_streams_tries_all_seven_combinations():
    scores = {"a": logs(0.6, 0.4), "b": logs(0.6, 0.4), "c": logs(0.3, 0.7)}
    assert_close(MaxStreamPosterior(dict.fromkeys(scores, 1))(scores), logs(0.36 / 0.52, 0.7))


@pytest.mark.parametrize("absent", [False, True])
def test_msp_drops_the_combinations_with_an_invalid_stream_and_so_has_no_floor(absent):
    scores = {"audio": SCORES["audio"]} | ({} if absent else {"video": logs(math.nan, math.nan, math.nan)})
    assert_close(MaxStreamPosterior(DIMS)(scores, {"video": NO}), logs(0.6, 0.3, 0.1))


RULES = [
    SingleStream("video"),
    WeightedProduct({"audio": 0.7, "video": 0.3}, DIMS),
    MaxStreamPosterior(DIMS),
    MaxStreamPosterior(DIMS, steps=4),
]


@pytest.mark.parametrize("rule", RULES)
def test_invalid_frames_give_no_evidence_and_no_gradient(rule):
    torch.manual_seed(0)
    valid = {"audio": torch.tensor([[True, True, False, False]]), "video": torch.tensor([[True, False, True, False]])}
    scores = {name: torch.randn(1, 4, 3).masked_fill(~mask[..., None], math.nan) for name, mask in valid.items()}
    fused = rule({name: each.requires_grad_() for name, each in scores.items()}, valid)
    assert fused.isfinite().all()
    assert fused[0, 3].eq(0).all()
    (gradient,) = torch.autograd.grad(fused.square().sum(), scores["video"])
    assert gradient.isfinite().all()
    assert gradient[~valid["video"]].eq(0).all()


@pytest.mark.parametrize("rule", RULES)
def test_rules_pass_gradcheck(rule):
    torch.manual_seed(1)
    scores = [torch.randn(2, 3, 4, dtype=torch.float64, requires_grad=True) for _ in DIMS]
    assert torch.autograd.gradcheck(lambda *each: rule(dict(zip(DIMS, each, strict=True))), scores)


def test_a_stream_of_weight_zero_is_ignored_even_where_it_forbids_a_state():
    scores = {"audio": logs(0.5, 0.25), "video": logs(0.0, 1.0)}
    assert_close(WeightedProduct({"audio": 1, "video": 0})(scores), scores["audio"])


def test_streams_that_forbid_each_others_states_keep_their_own_posteriors():
    scores = {"audio": logs(1.0, 0.0, 0.0), "video": logs(0.0, 1.0, 0.0)}
    assert_close(MaxStreamPosterior(DIMS)(scores), logs(1.0, 1.0, 0.0))


def test_the_concatenated_stream_gives_way_to_the_valid_parts():
    rule, scores = ConcatenatedStream("concat", ["audio", "video"]), SCORES | {"concat": logs(0.5, 0.25, 0.25)}
    assert_close(rule(scores, dict.fromkeys(scores, YES)), scores["concat"])
    assert_close(rule(scores, {"concat": NO, "video": NO}), scores["audio"])


def test_mismatched_streams_are_refused_with_their_shapes():
    with pytest.raises(ValueError, match=r"'audio': \(1, 5, 3\), 'video': \(1, 2, 3\)"):
        MaxStreamPosterior(DIMS)({"audio": torch.zeros(1, 5, 3), "video": torch.zeros(1, 2, 3)})
    with pytest.raises(ValueError, match="at least one of"):
        SingleStream("video")({"audio": torch.zeros(1, 5, 3)})
