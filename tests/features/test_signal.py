import pytest
import torch
from torch.testing import assert_close

from avsr_torch.features.signal import Signal, clock, interpolate, neighbours, remove_sliding_mean, with_deltas

CPU = torch.device("cpu")


def sampled(function, times, valid=None):
    times = torch.as_tensor(times, dtype=torch.float64)
    return Signal(function(times)[:, None], times, torch.ones(len(times), dtype=torch.bool) if valid is None else valid)


@pytest.mark.parametrize("fps", [25, 29.97, 60])
def test_any_frame_rate_gives_the_same_curve_on_the_clock(fps):
    signal = sampled(lambda t: (6 * t).sin(), torch.arange(round(2 * fps)) / fps)
    raised = interpolate(signal, clock(200, CPU))
    assert raised.valid.all()
    assert_close(raised.values[5:190, 0], (6 * raised.times[5:190]).sin(), atol=1e-3, rtol=0)


def test_interpolation_is_cubic_and_so_exact_for_a_parabola():
    raised = interpolate(sampled(torch.square, torch.arange(25, dtype=torch.float64) / 25), clock(90, CPU))
    assert_close(raised.values[4:, 0], raised.times[4:].square())


def test_uneven_frames_are_placed_by_their_times():
    raised = interpolate(sampled(lambda t: 3 * t, [0, 0.02, 0.1, 0.13, 0.2, 0.3]), clock(30, CPU))
    assert_close(raised.values[:, 0], 3 * raised.times)


def test_holding_repeats_the_nearest_frame():
    raised = interpolate(sampled(lambda t: t * 25, [0, 0.04, 0.08]), clock(10, CPU), hold=True)
    assert raised.values[:, 0].tolist() == [0, 0, 1, 1, 1, 1, 2, 2, 2, 2]


def test_invalid_frames_and_long_gaps_leak_into_nothing():
    times = torch.tensor([0, 0.04, 0.08, 0.12, 0.16, 1.0, 1.04])
    valid = torch.tensor([True, True, False, True, True, True, True])
    signal = sampled(lambda t: torch.where(valid, 1.0, torch.nan), times, valid)
    raised = interpolate(signal, clock(106, CPU))
    assert raised.valid.nonzero()[:, 0].tolist() == [*range(6), *range(10, 31), *range(85, 106)]
    assert raised.values[raised.valid].eq(1).all()
    assert remove_sliding_mean(signal, 1, 1).values[valid].eq(0).all()


def test_the_sliding_mean_looks_only_as_far_as_it_is_told():
    centred = remove_sliding_mean(sampled(lambda t: t, torch.arange(6.0)), past=2, ahead=1)
    assert centred.values[:, 0].tolist() == [-0.5, 0, 0.5, 0.5, 0.5, 1]


def test_deltas_are_the_regression_over_five_frames_with_the_ends_held():
    features = with_deltas(neighbours(sampled(torch.square, torch.arange(6.0)), 5, 1))
    assert features[:, 0].tolist() == [0, 1, 4, 9, 16, 25]
    assert_close(features[:, 1], torch.tensor([0.9, 2.2, 4, 6, 5.8, 4.1], dtype=torch.float64))


def test_neighbours_stay_within_a_run_of_valid_frames():
    signal = sampled(lambda t: t, torch.arange(6.0), torch.tensor([True, True, False, True, True, True]))
    assert neighbours(signal, 3, 1)[[1, 3], :, 0].tolist() == [[0, 1, 1], [3, 3, 4]]
