import json
import re

import numpy as np
import pytest
import torch

from avsr_torch import Recognizer
from avsr_torch.data.corpora import read_manifest
from avsr_torch.errors import InputError
from avsr_torch.training.balance import with_audio_weight
from avsr_torch.training.stages.asynchrony.stage import Asynchrony
from tests.commands import QUICK, avsr

OWN = "stages.asynchrony.own={audio:{mixtures:2},video:{states:3}}"


def unambiguous(synthetic):
    """Test clips without "bake" or "make", which so small a model confuses now and then."""
    return [each for each in read_manifest(synthetic.test) if each.text.startswith("show")]


@pytest.fixture(scope="module")
def model(synthetic_run):
    return Recognizer.load(synthetic_run / "model")


@pytest.fixture(scope="module")
def own_run(synthetic, tmp_path_factory):
    """Emission models of its own, the SNR stage, and no dev set, so that training would go on after the stages."""
    directory = tmp_path_factory.mktemp("own")
    overrides = [*synthetic.overrides, "data.dev=null", OWN, "+stages=snr", "stages.snr.snrs=[-25,10]"]
    assert avsr("train", *overrides, "stages.weighting=null", f"output_dir={directory}") == 0
    return directory


def test_a_default_model_transcribes_asynchronously_with_times_and_confidences(model, synthetic, synthetic_run, capsys):
    clip = unambiguous(synthetic)[0]
    assert avsr("transcribe", synthetic_run / "model", clip.clip.path, "--fusion", "async", "--format", "json") == 0
    found = json.loads(capsys.readouterr().out)
    assert found["text"] == clip.text
    for word, synchronous in zip(found["words"], model.transcribe(clip.clip, "weighted").words, strict=True):
        assert (word["start"], word["end"]) == pytest.approx((synchronous.start, synchronous.end), abs=0.1)
        assert 0.5 < word["confidence"] <= 1
    assert set(model.fusion("async").streams) == {"audio", "video"}
    assert not model.fusion("async").rule.kept.all()


def test_saving_and_loading_changes_nothing(model, synthetic, tmp_path):
    model.save(tmp_path / "model")
    loaded, clip = Recognizer.load(tmp_path / "model"), read_manifest(synthetic.test)[1].clip
    assert loaded.transcribe(clip, "async") == model.transcribe(clip, "async")
    assert torch.equal(loaded.fusion("async").rule.columns, model.fusion("async").rule.columns)


@pytest.mark.parametrize("name", ["weighted", "async"])
def test_the_audio_weight_is_set_on_a_copy(model, name):
    fusion = model.fusion(name)
    copy = with_audio_weight(fusion, 0.25)
    assert (copy.rule.weights, fusion.rule.weights) == ({"audio": 0.25, "video": 0.75}, {"audio": 0.7, "video": 0.3})
    assert (copy.scale, copy.word_penalty) == (fusion.scale, fusion.word_penalty)
    arcs = [[graph.num_arcs for graph in each.graphs(model.words).values()] for each in (copy, fusion)]
    assert arcs[0] == arcs[1]
    with pytest.raises(InputError, match="from 0 to 1"):
        with_audio_weight(fusion, 1.5)
    with pytest.raises(InputError, match="two streams"):
        with_audio_weight(model.fusion("msp"), 0.5)


def test_the_two_models_weigh_the_streams_alike(model):
    weighted, product = model.fusion("weighted").rule, model.fusion("async").rule
    scores = dict(zip(("audio", "video"), torch.rand(2, 1, 1, model.words.num_columns) - 2, strict=True))
    audio, video = product.columns.T
    ratios = (product(scores) / weighted(scores)[..., audio])[0, 0, audio == video]
    torch.testing.assert_close(ratios, ratios[:1].expand_as(ratios))


def test_streams_get_models_of_their_own_which_embedded_training_improves(own_run, synthetic):
    model = Recognizer.load(own_run / "model")
    assert set(model.fusion("async").rule.models["video"].states.values()) == {3}
    assert model.fusion("async").rule.models["audio"].states == model.words.states
    assert [model.scorer.emissions[name].mixtures for name in ("async_audio", "async_video")] == [2, 1]
    rows = [row for row in (own_run / "metrics.csv").read_text().splitlines() if "product HMM" in row]
    likelihoods = [float(row.split(",")[0]) for row in rows]
    assert likelihoods[0] < likelihoods[1] < likelihoods[-1]
    clips = unambiguous(synthetic)
    for fusion in "async", "snr", "async_snr":
        assert [model.transcribe(each.clip, fusion).text for each in clips] == [each.text for each in clips]


def test_the_fitted_weight_rises_with_the_snr_and_helps_in_noise(own_run, synthetic, tmp_path):
    model = Recognizer.load(own_run / "model")
    for name in "snr", "async_snr":
        weighting = model.fusion(name).rule.weighting
        assert weighting.weights[0] < weighting.weights[-1]
        assert weighting.snrs[1] == pytest.approx(10, abs=5)

    def wer(fusion):
        noise = ["corruption=white", "corruption.white.snr=-5", "data.workers=0", f"data.test={synthetic.test}"]
        assert avsr("evaluate", f"model_dir={own_run}/model", *noise, f"fusion={fusion}", f"output_dir={tmp_path}") == 0
        return json.loads((tmp_path / "metrics.json").read_text())["wer"]

    assert wer("async_snr") < wer("async")


@pytest.mark.parametrize(
    "settings", [{"max_lag": 1.5}, {"prune": -1}, {"weights": {"audio": 1}}, {"own": {"video": {"states": 0}}}]
)
def test_bad_settings_are_refused_before_training(settings):
    with pytest.raises(InputError, match=f"stages.asynchrony.{next(iter(settings))}"):
        Asynchrony(**settings)


def test_three_streams_get_a_product_hmm_when_asked_and_else_the_reason(tmp_path, caplog):
    rng, rows = np.random.default_rng(0), ["a@100,b@100,c@100,text"]
    for number in range(24):
        ramp = np.linspace(-1, 1, 40)[:, None] * (1 if number % 2 else -1)
        for stream in "abc":
            np.save(tmp_path / f"{stream}{number}.npy", ramp + rng.normal(0, 0.1, (40, 2)))
        rows.append(f"a{number}.npy,b{number}.npy,c{number}.npy,{'up' if number % 2 else 'down'}")
    (tmp_path / "train.csv").write_text("\n".join(rows))
    settings = f"data.train={tmp_path}/train.csv", *QUICK, "model.states=3", "stages.weighting=null"
    assert avsr("train", *settings, f"output_dir={tmp_path}/default") == 0
    advice = re.search(r"No fusion async: a product HMM of 3 streams .* as in '(.*)'", caplog.text)[1]
    assert avsr("train", *settings, advice, f"output_dir={tmp_path}/asked") == 0
    assert json.loads((tmp_path / "asked/training.json").read_text())["dev_wer"]["async"] == 0
