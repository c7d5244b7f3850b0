import pytest
import torch
from torch import nn

from avsr_torch.errors import InputError
from avsr_torch.features.audio import MFCC, PLP, LogMel, SoundSource

RATE = 16000


class Mean(nn.Module):
    """The mean of each window. Of a sound whose samples are their own times, that is the frame's time."""

    rate, dim = RATE, 1

    def __init__(self, hop, width, padding=0):
        super().__init__()
        self.hop, self.width, self.padding = hop, width, padding

    def forward(self, sound):
        return nn.functional.pad(sound, (self.padding,) * 2).unfold(0, self.width, self.hop).mean(1, keepdim=True)


class Custom(nn.Module):
    def __init__(self, function, rate=RATE):
        super().__init__()
        self.function, self.rate, self.dim = function, rate, 1

    def forward(self, sound):
        return self.function(sound)


@pytest.mark.parametrize("hop", [3200, 640, 320, 256, 186, 160, 107, 80])
@pytest.mark.parametrize(("more", "centred"), [(0, False), (80, False), (3000, False), (200, True)])
@pytest.mark.parametrize("seconds", [2.3456, 60.011])
def test_each_frame_of_the_clock_gets_the_features_of_its_own_time(hop, more, centred, seconds):
    sound = torch.arange(round(seconds * RATE), dtype=torch.float64) / RATE
    found = SoundSource({"mean": Mean(hop, hop + more, (hop + more) // 2 * centred)}).extract(sound)[:, 0]
    assert len(found) == -(-len(sound) // 160)
    error = (found - (torch.arange(len(found)) + 0.5) / 100)[60:-60].abs().max()
    assert error <= (1 / RATE if more == 0 and hop in (256, 320, 640) else 2 * hop / RATE)


@pytest.mark.parametrize("samples", [1, 159, 161, 399, 5000])
def test_sound_shorter_than_a_window_still_has_frames(samples):
    source = SoundSource({"slow": Mean(320, 400), "fast": Mean(80, 4000), "mfcc": MFCC(RATE)})
    found = source.extract(torch.full([samples], 0.5))
    assert found.shape == (-(-samples // 160), 17)
    torch.testing.assert_close(found[:, :2], torch.full_like(found[:, :2], 0.5))


@pytest.mark.parametrize("feature", [MFCC(), PLP(rasta=True), LogMel()])
@pytest.mark.parametrize("samples", [7, 80, 8001])
def test_a_feature_that_is_on_the_clock_is_not_touched(feature, samples):
    sound = torch.randn(samples, generator=torch.Generator().manual_seed(0))
    assert torch.equal(SoundSource({"feature": feature}).extract(sound), feature(sound))


def test_counting_frames_leaves_a_network_as_it_was():
    feature = Custom(nn.Sequential(nn.Unflatten(0, (-1, 320)), nn.BatchNorm1d(320), nn.Linear(320, 1)))
    SoundSource({"network": feature})
    assert feature.function[1].training and not feature.function[1].running_mean.any()


@pytest.mark.parametrize(
    ("feature", "rule"),
    [
        (nn.Identity(), "Identity must have `rate` and `dim`"),
        (Custom(lambda sound: sound[::320, None], 22050), "Custom must have as `rate` .* multiple of 100, got 22050"),
        (
            Custom(lambda sound: sound[None, ::320]),
            r"Custom must return floats of shape \[frames, 1\], got .*\[1, 100\]",
        ),
        (Custom(lambda sound: sound[:1500, None]), "Custom must give frames in proportion to the sound's length"),
        (Custom(nn.Conv1d(1, 1, 400)), r"Custom must take mono sound of shape \[samples\]"),
        (Custom(lambda sound: sound[::320, None][:250]), "Custom must keep to its 50 frames a second"),
        (Custom(lambda sound: sound[::320, None].abs().log()), "Custom must give finite numbers"),
    ],
)
def test_a_broken_rule_is_named_with_its_class(feature, rule):
    with pytest.raises(InputError, match=rule):
        SoundSource({"mine": feature}).extract(torch.zeros(10 * RATE))
