"""Runs docs/extending/stages.md."""

import json
from importlib import import_module
from pathlib import Path

import pytest
import torch
from torch import nn

from avsr_torch import Recognizer
from avsr_torch.errors import InputError
from tests.extending.checks import listened, wer


@pytest.fixture(scope="module")
def text(follow):
    return follow("stages.md")


@pytest.fixture
def model(text):
    return Recognizer.load("own/model", [import_module("my_stages").Perceptron])


def test_the_stages_emissions_are_trained_tuned_saved_and_loaded(model, text):
    assert {"perceptron", "both"} <= set(json.loads(Path("own/training.json").read_text())["dev_wer"])
    assert model.default_fusion == "perceptron"
    assert wer("own_test") <= 0.1
    assert model.transcribe("clip.mkv", "both").text == model.align("clip.mkv", text).text == text
    assert " ".join(word.word for word in listened(model, "clip.mkv")) == text


class IgnoresColumns(nn.Module):
    def __init__(self, states):
        super().__init__()
        self.states = states

    def forward(self, features, columns=None):
        return torch.zeros(*features.shape[:2], self.states)


class Forgetful(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.other = inner

    def forward(self, features, columns=None):
        return self.other(features, columns)


def test_emissions_that_break_the_contract_are_named(model):
    states, good = model.words.num_columns, model.scorer.emissions["perceptron"]
    for emissions, stream, cause in [
        (nn.Linear(30, states), "audio", "Linear must take features .* and `columns`"),
        (IgnoresColumns(states + 1), "audio", "IgnoresColumns must score each frame under each state"),
        (IgnoresColumns(states), "audio", "IgnoresColumns must score each frame under each of `columns`"),
        (Forgetful(good), "audio", r"Forgetful must keep its arguments \['inner'\]"),
        (good, "video", "no stream 'video'"),
    ]:
        with pytest.raises(InputError, match=cause):
            model.add_emissions("mine", emissions, stream)
    assert "mine" not in model.scorer.emissions
