import numpy as np
import pytest
import torch
from torch import nn

from avsr_torch.data.media.arrays import open_recording
from avsr_torch.errors import InputError
from avsr_torch.features import Signal, Stream
from avsr_torch.features.checks import extract
from avsr_torch.features.lips import LipSource, MouthTracker

SOUND = open_recording(audio=torch.ones(8000), sample_rate=8000)
GOOD = Signal.at_rate(torch.zeros(5, 2), 50)


class Given(nn.Module):
    lack = "nothing"

    def __init__(self, result, medium="audio", rate=8000):
        super().__init__()
        self.result, self.medium, self.rate, self.dims = result, medium, rate, {"given": 2}

    def prepare(self):
        pass

    def forward(self, recording):
        return self.result


@pytest.mark.parametrize(
    ("source", "rule"),
    [
        (Given(GOOD, "radar"), "one of audio, video, array as its `medium`"),
        (Given(GOOD, rate=22050), "multiple of 100"),
        (Given(GOOD.values), "must return a Signal"),
        (Given(Signal.at_rate(torch.zeros(5, 3), 50)), r"shape \[frames, 2\], got torch.float32 of shape \[5, 3\]"),
        (Given(Signal.at_rate(torch.zeros(5), 200)), r"shape \[frames, 2\]"),
        (Given(GOOD._replace(times=GOOD.times.flip(0))), "rising `times`"),
        (Given(GOOD._replace(valid=GOOD.valid.float())), "`valid` as torch.bool"),
    ],
)
def test_a_source_that_breaks_a_rule_is_named(source, rule):
    with pytest.raises(InputError, match=f"^Given .*{rule}"):
        extract(Stream(source).source, SOUND)


def test_a_source_is_not_called_without_its_medium():
    assert extract(Given(None, "video"), SOUND).values.shape == (0, 2)


@pytest.mark.parametrize("rate", [2, 25, 62.5, 200, 1000])
def test_a_source_at_any_rate_fills_the_clock(rate):
    signal = Signal.at_rate(torch.ones(round(2 * rate), 2, dtype=torch.float64), rate)
    source = Given(signal)
    features = Stream(source)(extract(source, SOUND))
    assert features.values.shape == (200, 4) and features.values.dtype == torch.float32 and features.valid.all()


def test_a_lip_feature_that_drops_frames_is_named():
    class Changes(nn.Module):
        dim = 1

        def forward(self, mouth):
            return mouth.crops.diff(dim=0).flatten(1).mean(1, keepdim=True)

    video = open_recording(video=np.random.default_rng(0).integers(256, size=(5, 64, 96, 3), dtype=np.uint8), fps=25)
    with pytest.raises(InputError, match=r"Changes must return floats of shape \[5, 1\]"):
        LipSource(MouthTracker(None), {"changes": Changes()})(video)
