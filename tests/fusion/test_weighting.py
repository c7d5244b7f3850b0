import math

import pytest
import torch

from avsr_torch.fusion import FrameWeightedProduct, SnrWeighting, WeightedProduct


def weighting():
    return SnrWeighting(["audio", "video"], snrs=[0, 10, 30], weights=[0.0, 0.4, 0.8])


def scores_at(*snrs):
    audio, video = torch.randn(2, 1, len(snrs), 4, generator=torch.Generator().manual_seed(0))
    return {"audio": audio, "video": video, "snr": torch.tensor(snrs).view(1, -1, 1)}


def test_the_weight_runs_straight_between_the_points_and_is_level_beyond_them():
    weights = weighting()(scores_at(-20.0, 5.0, 10.0, 25.0, 70.0))[0]
    audio = torch.tensor([0.0, 0.2, 0.4, 0.7, 0.8])
    torch.testing.assert_close(weights, torch.stack([audio, 1 - audio], 1))


def test_a_stream_that_is_left_alone_has_all_the_weight():
    scores = scores_at(-20.0, math.nan, math.nan)
    heard = torch.tensor([[True, False, False]])
    valid = {"audio": heard, "snr": heard, "video": torch.tensor([[False, True, False]])}
    assert weighting()(scores, valid)[0].tolist() == [[1, 0], [0, 1], [0, 0]]
    del scores["video"]
    assert weighting()(scores, valid)[0, 0].tolist() == [1, 0]


def test_a_steady_snr_gives_the_fixed_weighted_product():
    rule, scores = FrameWeightedProduct(weighting()), scores_at(10.0, 10.0)
    scores["video"][0, 0, 1] = -math.inf
    assert rule.streams == ("audio", "video", "snr")
    torch.testing.assert_close(rule(scores), WeightedProduct({"audio": 0.4, "video": 0.6})(scores))


def test_a_bad_map_and_a_missing_estimate_are_refused():
    with pytest.raises(ValueError, match="rising SNRs"):
        SnrWeighting(["audio", "video"], snrs=[10, 0], weights=[0.1, 0.5])
    with pytest.raises(ValueError, match="an SNR estimate"):
        weighting()({"audio": torch.zeros(1, 2, 4)})
