import math

import pytest
import torch

from avsr_torch.augment import Babble, Blur, Bursts, ColouredNoise, Echo, RandomAffine, TimeMask
from avsr_torch.errors import InputError
from avsr_torch.features.audio import LogMel, SoundSource
from avsr_torch.features.lips import FixedFace, LipSource, MouthTracker, Pixels
from avsr_torch.features.network_stream import NetworkStream
from avsr_torch.features.signal import Signal, clock

SOUND = NetworkStream(SoundSource({"log_mel": LogMel()}), (3, 1), stack=True)


def picture_stream():
    face = FixedFace(eyes=((0.4, 0.35), (0.6, 0.35)), nose=(0.5, 0.5), mouth=(0.5, 0.65))
    return NetworkStream(LipSource(MouthTracker(face), {"pixels": Pixels(8, 12)}), (3, 1))


def signal(values):
    return Signal(values, clock(len(values), "cpu"), torch.ones(len(values), dtype=torch.bool))


def sounds():
    torch.manual_seed(0)
    half_muted = torch.cat([torch.zeros(16000), torch.randn(4000)])
    return [signal(LogMel()(sound)) for sound in (torch.randn(16000), half_muted, torch.randn(50))]


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (ColouredNoise, {"snr": (-20, 20)}),
        (Bursts, {"snr": (-20, 0)}),
        (Babble, {"snr": (0, 9)}),
        (Echo, {"seconds": (0.2, 0.8)}),
        (Blur, {"sigma": 0.3}),
        (RandomAffine, {"extent": 0.1}),
    ],
)
def test_an_augmentation_is_finite_new_each_time_and_leaves_its_input_alone(kind, settings):
    augment, stream, clips = kind.on_features(1, **settings), SOUND, sounds()
    if kind in (Blur, RandomAffine):
        stream, clips = picture_stream(), [signal(each) for each in (torch.randn(9, 96), torch.zeros(1, 96))]
    before = [clip.values.clone() for clip in clips]
    first, second = augment(clips, stream), augment(clips, stream)
    assert not torch.equal(first[0].values, second[0].values)
    for clip, augmented, values in zip(clips, first, before, strict=True):
        assert augmented.values.shape == values.shape and augmented.values.isfinite().all()
        assert torch.equal(clip.values, values)


@pytest.mark.parametrize("kind", [ColouredNoise, Babble])
def test_noise_has_the_power_that_the_snr_says(kind):
    clips = sounds()
    noisy = kind.on_features(1, snr=(-10, -10))(clips, SOUND)[0]
    assert math.exp(noisy.values.logsumexp((0, 1)) - clips[0].values.logsumexp((0, 1))) == pytest.approx(11, rel=0.03)


def test_echo_only_follows_a_sound():
    values = torch.full((60, 40), -20.0)
    values[30] = 0
    (echoed,) = Echo.on_features(1, seconds=(0.3, 0.3))([signal(values)], SOUND)
    assert echoed.values[:30].max() < -17 and echoed.values[31:35].min() > -10


def test_dropped_stretches_have_no_features():
    (clip,) = TimeMask(rate=3, seconds=0.4)(sounds()[:1], SOUND)
    features = SOUND(clip)
    assert 0 < features.valid.sum() < 200 and not features.values[~features.valid].any()


def test_wrong_settings_are_refused_before_any_batch():
    with pytest.raises(InputError, match="Echo: probability must be from 0 to 1, got 2"):
        Echo.on_features(2, seconds=(0.2, 0.8))
    with pytest.raises(InputError, match=r"settings \['seconds'\], got \['rt60'\]"):
        Echo.on_features(1, rt60=0.5)
