import numpy as np
import pytest
import torch
from torch.testing import assert_close

from avsr_torch.features.audio import MFCC


def chirp(seconds=1.0):
    t = torch.arange(round(8000 * seconds)) / 8000
    return 0.3 * (2 * torch.pi * (200 + 900 * t) * t).sin() + 0.01 * torch.randn(
        len(t), generator=torch.Generator().manual_seed(0)
    )


def test_a_frame_matches_the_textbook_computation():
    sound = chirp().double().numpy()
    emphasised = sound[1:] - 0.97 * sound[:-1]
    edges = 700 * (10 ** (np.linspace(0, 2595 * np.log10(1 + 3800 / 700), 32) / 2595) - 1)
    bank = np.stack([np.interp(np.fft.rfftfreq(256, 1 / 8000), edges[i : i + 3], [0, 1, 0]) for i in range(30)])
    frame = emphasised[50 * 80 + 40 - 100 - 1 :][:200] * np.hamming(201)[:200]
    bands = np.log(bank @ np.abs(np.fft.rfft(frame, 256)) ** 2)
    expected = np.sqrt(2 / 30) * np.cos(np.pi * np.arange(1, 15)[:, None] * (np.arange(30) + 0.5) / 30) @ bands
    assert_close(MFCC(depth=200)(chirp())[50, 1:].double(), torch.from_numpy(expected), atol=2e-3, rtol=0)


def test_gain_changes_nothing():
    assert_close(MFCC()(chirp() / 100), MFCC()(chirp()), atol=1e-3, rtol=0)


def test_a_frame_does_not_depend_on_sound_more_than_a_second_ahead():
    later = torch.cat([chirp(2), 3 * chirp(1)])
    assert_close(MFCC()(later)[:95], MFCC()(chirp(2))[:95], atol=1e-4, rtol=0)


@pytest.mark.parametrize(("samples", "frames"), [(1, 1), (80, 1), (81, 2), (8000, 100)])
def test_digital_silence_of_any_length_is_finite(samples, frames):
    features = MFCC()(torch.zeros(samples))
    assert features.shape == (frames, 15)
    assert features.isfinite().all()
