import csv
from itertools import product

import pytest
import torch

from avsr_torch import Recognizer
from avsr_torch.emissions import GaussianMixture, NeuralEmissions, TemporalNetwork
from avsr_torch.language import Grammar, WordArc, WordModels
from avsr_torch.training.sequence import SentenceLoss
from tests.commands import avsr

TWO_WAYS_TO_SAY_A_B = Grammar(
    4,
    (WordArc(0, 1, "a", -0.3), WordArc(0, 2, "a", -2.0), WordArc(1, 3, "b", -0.1), WordArc(2, 3, "b", -1.0)),
    (-torch.inf, -1.5, -torch.inf, -0.2),
)


@pytest.mark.parametrize(
    "grammar",
    [
        Grammar.from_jsgf("public <s> = (/5/ a | /1/ b) [b];"),
        Grammar.word_loop(["a", "b"]),
        TWO_WAYS_TO_SAY_A_B,
    ],
)
def test_the_posteriors_of_all_sentences_add_up_to_one(grammar):
    torch.manual_seed(0)
    words = WordModels({"a": 2, "b": 3}, silence_states=1)
    sentences = [each for size in (1, 2, 3) for each in product("ab", repeat=size) if grammar.accepts(each)]
    scores = torch.randn(1, 7, words.num_columns).expand(len(sentences), -1, -1)  # too short for four words
    losses = SentenceLoss(words.lexicon(), grammar, 0.7)(scores, sentences, torch.full((len(sentences),), 7))
    assert (-losses).exp().sum().item() == pytest.approx(1, abs=1e-5)


def test_gradients_reach_gaussians_transitions_stream_weights_and_networks():
    torch.manual_seed(0)
    words = WordModels({"a": 3, "b": 3})
    gaussians = GaussianMixture(words.num_columns, 2, mixtures=2)
    gaussians.assign(means=torch.randn_like(gaussians.means))
    neural = NeuralEmissions(TemporalNetwork([2], words.num_columns, width=8), words.num_columns, [2], 2, 0.01)
    weights, features = torch.tensor([0.6, 0.4], requires_grad=True), torch.randn(2, 20, 2)
    scores = weights[0] * gaussians(features) + weights[1] * neural(features)
    loss = SentenceLoss(words.lexicon(), Grammar.word_loop(["a", "b"]), 0.5)
    loss(scores, [("a", "b"), ("b", "a", "b")], torch.tensor([20, 2])).sum().backward()
    for parameter in [*gaussians.parameters(), *words.parameters(), *neural.parameters()]:
        assert parameter.grad.isfinite().all() and parameter.grad.any()
    assert weights.grad.isfinite().all() and weights.grad.all()


def test_the_stage_lowers_the_loss_of_the_gaussians(synthetic, tmp_path):
    settings = ["stages.sequence.fewest_clips=1", "streams=[video]", f"output_dir={tmp_path}"]
    assert avsr("train", *synthetic.overrides, *settings) == 0
    rows = csv.DictReader((tmp_path / "metrics.csv").read_text().splitlines())
    losses = [float(row["loss"]) for row in rows if row["stage"] == "video: sequence training"]
    assert 0 < losses[-1] < losses[0]
    model = Recognizer.load(tmp_path / "model")
    assert model.fusion("video").streams == ("mmi_video",)
    assert not torch.equal(model.scorer.emissions["mmi_video"].means, model.scorer.emissions["video"].means)
