import pytest
import torch

from avsr_torch.data.corruption import WhiteNoise
from avsr_torch.features.audio.snr import BlindSnr

RATE = 8000


def noisy_syllables(snr, seconds=8):
    """A tone that is on for 0.3 s of every 0.5 s."""
    times = torch.arange(seconds * RATE) / RATE
    return WhiteNoise(snr)((2000 * times).sin() * (times % 0.5 < 0.3), RATE, torch.Generator().manual_seed(0))


@pytest.mark.parametrize("snr", [-5, 0, 15, 40])
def test_steady_noise_is_measured_within_two_decibels_at_any_gain(snr):
    estimate = BlindSnr()(noisy_syllables(snr))
    assert estimate.shape == (800, 1)
    assert (estimate - snr).abs().max() < 2
    torch.testing.assert_close(BlindSnr()(noisy_syllables(snr) / 1024), estimate)


def test_it_looks_one_second_ahead_and_follows_a_change():
    quiet = noisy_syllables(30)
    estimate = BlindSnr()(torch.cat([quiet, noisy_syllables(0)]))
    torch.testing.assert_close(estimate[:700], BlindSnr()(quiet)[:700])
    assert estimate[1200:].max() < 2


def test_digital_silence_does_not_pass_for_a_quiet_room():
    sound = noisy_syllables(5)
    sound[2 * RATE : 3 * RATE] = 0
    assert (BlindSnr()(sound) - 5).abs().max() < 2


@pytest.mark.parametrize("sound", [torch.zeros(8000), torch.ones(1), torch.arange(500.0).sin()])
def test_silence_and_very_short_sounds_give_finite_estimates(sound):
    estimate = BlindSnr()(sound)
    assert estimate.shape == (-(-len(sound) // 80), 1)
    assert estimate.isfinite().all()
