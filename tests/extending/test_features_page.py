"""Runs docs/extending/features.md, and its feature at other frame rates."""

from importlib import import_module

import pytest

from avsr_torch import Recognizer
from tests.commands import QUICK, avsr
from tests.extending.checks import listened, times, wer

TRAIN = ["train", "data.train=train.csv", "data.dev=dev.csv", "grammar=synthetic.jsgf", "streams=[audio]", *QUICK]
BRIEF = [*TRAIN, "stages.confidence=null", "~audio.source.measures.mfcc"]


def bands(source, hop):
    return [f"+{source}.measures.bands={{_target_: my_features.Bands, hop: {hop}}}"]


def load(folder):
    return Recognizer.load(f"{folder}/model", [import_module("my_features").Bands])


@pytest.fixture(scope="module")
def text(follow):
    return follow("features.md")


@pytest.fixture(scope="module")
def expected(text):
    """The words' times under the same feature at 100 Hz."""
    assert avsr(*BRIEF, *bands("audio.source", 80), "output_dir=at100") == 0
    return times(load("at100").align("clip.mkv", text).words)


def check_words_and_times(model, text, expected, within):
    for words in model.transcribe("clip.mkv").words, model.align("clip.mkv", text).words, listened(model, "clip.mkv"):
        assert " ".join(word.word for word in words) == text
        assert (times(words) - expected).abs().max() <= within


def test_the_feature_at_50_hz_gives_the_words_and_their_times(text, expected):
    assert wer("bands_test") <= 0.1
    check_words_and_times(load("bands"), text, expected, 0.04)


@pytest.mark.parametrize("frame_rate", [25, 62.5, 200])
def test_so_it_does_at_other_rates(text, expected, frame_rate):
    own = bands("audio.source", round(8000 / frame_rate))
    assert avsr(*BRIEF, *own, f"output_dir=at{frame_rate}") == 0
    check_words_and_times(load(f"at{frame_rate}"), text, expected, 0.04)


def test_it_aligns_the_hybrid_and_feeds_its_network(text, expected):
    network = "stages.networks.streams.audio"
    own = [*bands("audio.source", 160), *bands(f"{network}.features.source", 160)]
    own += [f"~{network}.features.source.measures.log_mel", f"{network}.schedule.epochs=15"]
    assert avsr(*BRIEF, "model=hybrid", *own, "output_dir=hybrid") == 0
    check_words_and_times(load("hybrid"), text, expected, 0.08)
