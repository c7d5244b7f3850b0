import math

import pytest
import torch
from torch.nn.functional import cross_entropy, one_hot
from torch.testing import assert_close

from avsr_torch.fusion import AdaptiveFusion

STREAMS = ["audio", "video"]


@pytest.fixture
def scores():
    torch.manual_seed(0)
    return {"audio": 20 * torch.randn(2, 300, 12) - 50, "video": torch.randn(2, 300, 12)}


@pytest.fixture
def rule(scores):
    rule = AdaptiveFusion(STREAMS, silence=2)
    rule.calibrate(scores)
    return rule


def test_the_scores_are_the_streams_times_their_weights(rule, scores):
    weights = rule.weighting(scores)
    assert weights.gt(0).all()
    assert_close(rule(scores), weights[..., :1] * scores["audio"] + weights[..., 1:] * scores["video"])


def test_calibration_takes_out_the_size_of_a_streams_scores(rule, scores):
    expected, larger = rule(scores), scores | {"video": 100 * scores["video"]}
    rule.calibrate(larger)
    assert_close(rule(larger), expected, atol=1e-3, rtol=1e-3)


def test_padding_changes_nothing_even_if_it_is_nan(rule, scores):
    valid = (torch.arange(300) < 120).expand(2, -1)
    padded = {name: each.masked_fill(~valid[..., None], math.nan) for name, each in scores.items()}
    fused = rule(padded, dict.fromkeys(STREAMS, valid))
    assert_close(fused[:, :120], rule({name: each[:, :120] for name, each in scores.items()}))
    assert fused[:, 120:].eq(0).all()


def test_a_weight_looks_at_most_64_frames_ahead(rule, scores):
    early = {name: each[:, :165] for name, each in scores.items()}
    assert_close(rule.weighting(early)[:, :101], rule.weighting(scores)[:, :101])


def test_an_absent_stream_is_an_invalid_one_and_costs_the_first_no_weight(rule, scores):
    alone = rule.weighting({"audio": scores["audio"]})
    assert_close(alone, rule.weighting(scores, {"video": torch.zeros(2, 300, dtype=torch.bool)}))
    assert_close(alone[..., 0], rule.weighting(scores)[..., 0])
    assert alone[..., 1].eq(0).all()


def test_forbidden_states_stay_forbidden_and_spoil_nothing(rule, scores):
    scores["video"][..., 3] = -math.inf
    fused = rule(scores)
    assert torch.equal(fused.isfinite(), scores["video"].isfinite())


def test_it_learns_to_drop_a_stream_while_that_is_ruined():
    torch.manual_seed(0)

    def clips():
        states = torch.randint(8, (16, 10)).repeat_interleave(8, 1)
        scores = {name: 3 * one_hot(states, 8) + torch.randn(16, 80, 8) for name in STREAMS}
        scores["video"][:, 40:] = 3 * torch.randn(16, 40, 8)
        return scores, states

    rule = AdaptiveFusion(STREAMS)
    rule.calibrate(clips()[0])
    optimiser = torch.optim.Adam(rule.parameters(), 0.02)
    for _ in range(80):
        scores, states = clips()
        optimiser.zero_grad()
        cross_entropy(rule(scores).mT, states).backward()
        optimiser.step()
    weights = rule.weighting(clips()[0])[..., 1]
    assert weights[:, 45:].mean() < 0.2 * weights[:, :35].mean()
