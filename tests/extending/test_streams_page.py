"""Runs docs/extending/streams.md."""

import runpy
from importlib import import_module

import pytest

from avsr_torch import Recognizer
from tests.commands import QUICK, avsr
from tests.extending.checks import listened, wer

VOICING = "+voicing.source._target_=my_streams.Voicing"
TRAIN = ["train", "data.train=train.csv", "data.dev=dev.csv", "grammar=synthetic.jsgf", *QUICK]


def load(folder):
    return Recognizer.load(f"{folder}/model", [import_module("my_streams").Voicing])


@pytest.fixture(scope="module")
def text(follow):
    return follow("streams.md", "stages.weighting.copies=16")


def test_a_third_stream_is_trained_fused_and_saved(text):
    model = load("voiced")
    assert list(model.streams) == ["audio", "video", "voicing"]
    assert "voicing" in " ".join(model.fusion().streams)
    assert wer("voiced_test") <= 0.1
    assert model.transcribe("clip.mkv").text == model.align("clip.mkv", text).text == text
    assert " ".join(word.word for word in listened(model, "clip.mkv")) == text


def test_a_stream_is_added_from_python(text):
    names = runpy.run_path("train_voicing.py")
    assert list(names["recognizer"].streams) == ["audio", "voicing"]
    assert names["text"] == text


def test_the_hybrid_gives_it_a_network(text):
    brief = [f"stages.networks.{each}.schedule.epochs=1" for each in ("streams.audio", "arrays")]
    brief += ["stages.weighting=null", "stages.asynchrony=null", "stages.confidence=null"]
    assert avsr(*TRAIN, VOICING, "streams=[audio,voicing]", "model=hybrid", *brief, "output_dir=hybrid") == 0
    model = load("hybrid")
    assert type(model.scorer.emissions["voicing"]).__name__ == "NeuralEmissions"
    assert model.align("clip.mkv", text, "voicing").text == text


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ("streams=[audio,voicing]", "+NAME.source._target_=my_module.MySource adds one"),
        ("+mine.source._target_=torch.nn.Identity", "Identity must have `medium` and `dims`"),
        ("+concat.source._target_=my_streams.Voicing", "'concat' can't name a stream"),
    ],
)
def test_a_mistake_is_one_message(text, override, cause):
    assert cause in avsr(*TRAIN, override, "output_dir=mistaken")
