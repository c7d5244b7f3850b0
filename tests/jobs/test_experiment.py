import json
import re
import shutil
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pytest
from hydra import compose, initialize_config_module
from torch.testing import assert_close

from avsr_torch import Recognizer
from avsr_torch.data.cache import FeatureCache
from avsr_torch.data.corpora import read_manifest
from avsr_torch.data.corruption import Blur, CoveredMouth, Mpeg4, WhiteNoise
from avsr_torch.data.media import Recording
from avsr_torch.evaluation import Fold
from avsr_torch.evaluation.experiments import evaluator
from avsr_torch.evaluation.experiments.conditions import Condition
from avsr_torch.evaluation.experiments.results import Results
from avsr_torch.jobs import datasets, recipes
from avsr_torch.jobs.config import instantiate
from avsr_torch.jobs.experiment import build_evaluator
from avsr_torch.jobs.units import with_units
from avsr_torch.recognition.extraction import CachedSource, Decoded
from avsr_torch.training.data.examples import Example
from avsr_torch.training.data.selection import hold_out
from tests.commands import DRAWN_FACE, QUICK, avsr

PLAIN = ["stages.noise=null", "stages.asynchrony=null", "stages.snr=null", "stages.weighting=null"]
FEW = ["conditions.white.snr=[-10]", "conditions.bursts=null", "conditions.blur=null", "oracle.weights=[0,0.5,1]"]


@pytest.fixture(autouse=True)
def _no_drawing():
    """Figures take most of a small experiment's time, and have tests of their own."""
    with patch("avsr_torch.jobs.experiment.write_report"), patch.object(recipes, "plot_curves"):
        yield


@contextmanager
def counted(owner, name):
    with patch.object(owner, name, autospec=True, side_effect=getattr(owner, name)) as spy:
        yield spy


def configured(*overrides):
    with initialize_config_module("avsr_torch.conf", version_base="1.3"):
        return compose("train", ["data.train=unused", *overrides])


def write_manifest(path, utterances):
    path.write_text("\n".join(["path,text", *(f"{each.clip.path},{each.text}" for each in utterances)]))
    return path


@pytest.mark.parametrize(
    ("name", "dims", "conditions"),
    [("msp_paper", [30, 14], 1 + 7 + 8 + 10), ("multistream_paper", [25, 48], 6), ("robustness", None, 10)],
)
def test_each_experiment_has_its_features_and_conditions(synthetic, name, dims, conditions):
    clips = read_manifest(synthetic.train)
    config = configured(f"experiment={name}", f"data.noise={clips[0].clip.path}", *DRAWN_FACE)
    streams = recipes.build_recipe(with_units(config, clips), clips).streams
    assert dims in (None, [stream.dim for stream in streams.values()])
    assert len(build_evaluator(config, streams, Condition()).conditions) == conditions


def test_the_multistream_experiment_runs_on_arrays_of_any_names(tmp_path):
    rng, rows = np.random.default_rng(0), ["text,mic@100,tongue@100"]
    for number in range(20):
        ramp = np.linspace(-1, 1, 40) * (1 if number % 2 else -1)
        np.save(tmp_path / f"{number}.npy", ramp + rng.normal(0, 0.1, 40))
        rows.append(f"{'up' if number % 2 else 'down'},{number}.npy,{number}.npy")
    (tmp_path / "clips.csv").write_text("\n".join(rows))
    options = "experiment=multistream_paper", "protocol=given", f"data.train={tmp_path}/clips.csv", *QUICK
    assert avsr("train", *options, "oracle.weights=[0.5]", f"output_dir={tmp_path}/run") == 0
    assert Results.read(tmp_path / "run").metrics["clean", "async (oracle)"]["wer"] == 0


def test_a_trained_model_is_tested_with_every_fusion_and_an_oracle(synthetic, synthetic_run, tmp_path, caplog):
    data = f"data.test={synthetic.test}", f"data.dev={synthetic.dev}", "data.workers=0"
    model = synthetic_run / "model"
    assert avsr("evaluate", "experiment=robustness", f"model_dir={model}", *data, *FEW, f"output_dir={tmp_path}") == 0
    assert "need a noise recording" in caplog.text
    results = Results.read(tmp_path)
    clean, noisy = results.by_condition
    assert results.methods == [*Recognizer.load(model).fusions, "weighted (oracle)"]
    assert clean.hypotheses["video"] == noisy.hypotheses["video"]
    assert results.metrics[noisy.name, "audio"]["wer"] > 0.4 > 0.1 > results.metrics["clean", "audio"]["wer"]
    assert noisy.weights["weighted (oracle)"][0] < 1
    assert noisy.chosen["audio"] + noisy.chosen["video"] + noisy.chosen["audio + video"] <= noisy.frames


def test_no_test_clip_reaches_the_model_the_grammar_or_a_tuned_weight(synthetic, tmp_path):
    train, tests = read_manifest(synthetic.train), read_manifest(synthetic.test)
    (tmp_path / "odd.csv").write_text(f"path,text\n{tests[0].clip.path},unheard words\n")
    # The second run also lists its test clip among the training and dev clips.
    runs = {
        "first": [f"data.train={synthetic.train}", f"data.test={synthetic.test}"],
        "second": [
            f"data.train={write_manifest(tmp_path / 'leaky.csv', [*train, tests[0]])}",
            f"data.test={tmp_path}/odd.csv",
        ],
    }
    for name, data in runs.items():
        options = "experiment=robustness", *data, *DRAWN_FACE, *QUICK, *PLAIN, *FEW
        assert avsr("train", *options, f"output_dir={tmp_path / name}") == 0
    first, second = (Recognizer.load(tmp_path / name / "model") for name in runs)
    assert_close(first.state_dict(), second.state_dict(), rtol=0, atol=0)
    assert len({(tmp_path / name / "model/config.json").read_text() for name in runs}) == 1
    weights = [[result.weights for result in Results.read(tmp_path / name).by_condition] for name in runs]
    assert weights[0] == weights[1] and all(weights[0])


def test_a_stopped_experiment_resumes_and_reuses_nothing_that_has_changed(synthetic, tmp_path):
    corpus = shutil.copytree(synthetic.train.parent, tmp_path / "corpus")
    command = ["train", "experiment=robustness", "protocol=jackknife", "protocol.cuts=3", "streams=[audio]", *FEW]
    command += [f"data.train={corpus / synthetic.train.name}", *QUICK, *PLAIN, f"output_dir={tmp_path}/run"]

    def work(*more):
        with counted(recipes, "fit") as fits, counted(evaluator, "_test_condition") as by_condition:
            return avsr(*command, *more), fits.call_count, by_condition.call_count

    real, calls = evaluator._test_condition, iter(range(3))

    def interrupted(*arguments):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        return real(*arguments)

    with patch.object(evaluator, "_test_condition", interrupted):
        assert avsr(*command) == 130
    assert work() == (0, 1, 3)
    finished = (tmp_path / "run/results.json").read_text()
    assert len(json.loads(finished)["clips"]) == 36
    assert work() == (0, 0, 0)
    assert (tmp_path / "run/results.json").read_text() == finished
    assert work("conditions.white.snr=[-10,5]") == (0, 0, 3)
    assert "other settings, data or code" in work("model.states=5")[0]
    shutil.copy(corpus / "test/synthetic_000.mkv", corpus / "train/synthetic_000.mkv")
    assert "other settings, data or code" in work()[0]
    status, fits, by_condition = work("overwrite=true")
    assert status == 0 and fits >= 2 and by_condition >= 4  # the new clip trains one model, tunes one and tests one


def test_a_clip_is_decoded_once_for_all_its_corruptions(synthetic, synthetic_run, tmp_path):
    source, clip = (
        Recognizer.load(synthetic_run / "model").streams["video"].source,
        read_manifest(synthetic.test)[0].clip,
    )
    shared, apart = (CachedSource(source, FeatureCache(tmp_path / name)) for name in ("shared", "apart"))
    versions, decoded = [[CoveredMouth()], [Mpeg4(16)], [Blur(2)], []], Decoded()
    with counted(Recording, "frames") as frames:
        found = [shared(clip, version, decoded)[0] for version in versions]
    assert frames.call_count == 1
    assert_close(found, [apart(clip, version)[0] for version in versions], rtol=0, atol=0)


def test_the_bitrate_that_was_reached_is_recorded(synthetic, synthetic_run, tmp_path):
    manifest = write_manifest(tmp_path / "one.csv", read_manifest(synthetic.test)[:1])
    options = (
        f"model_dir={synthetic_run}/model",
        f"data.test={manifest}",
        "corruption=mpeg4",
        "data.workers=0",
        "methods=[robust_audio,video]",
    )
    assert avsr("evaluate", *options, f"output_dir={tmp_path}") == 0
    (result,) = Results.read(tmp_path).by_condition
    assert (result.name, result.level) == ("mpeg4 kbps=32", 32)
    assert result.kbps == pytest.approx([32], rel=0.2) and result.kbps != [32]


def test_training_on_noisy_copies_helps_in_that_noise(synthetic, tmp_path):
    noise, rates = ("corruption=white", "corruption.white.snr=-10"), []
    for name, options in {"clean": (), "noisy": (*noise, "keep_clean=true", "model.mixtures=2")}.items():
        run = tmp_path / name
        assert avsr("train", *synthetic.overrides, "streams=[audio]", *options, f"output_dir={run}") == 0
        assert (
            avsr(
                "evaluate",
                f"model_dir={run}/model",
                f"data.test={synthetic.test}",
                "data.workers=0",
                *noise,
                f"output_dir={run}",
            )
            == 0
        )
        rates.append(json.loads((run / "metrics.json").read_text())["wer"])
    assert rates[1] < rates[0] - 0.15


def test_the_copies_of_a_clip_are_held_out_together(synthetic):
    examples = [
        Example(each, noise) for each in read_manifest(synthetic.train)[:25] for noise in ((), (WhiteNoise(0),))
    ]
    train, held = ({each.utterance for each in part} for part in hold_out(examples, 0))
    assert len(held) == 3 and not train & held


def test_grid_has_its_grammar_and_split_and_digits_can_be_cut_out(real_data):
    options = "data=grid", f"data.root={real_data}/grid", "data.speakers=1", "data.train=null"
    config = configured(*options)
    found = datasets.splits(config.data)
    for part in ("train", "dev", "test"):
        expected = {(each.clip, each.text) for each in read_manifest(real_data / f"grid/{part}.csv")}
        assert {(each.clip, each.text) for each in getattr(found, part)} == expected
    assert datasets.grammar(config).accepts(found.test[0].text.split())
    config = configured(*options, "experiment=msp_paper")
    folds = instantiate(config.protocol)(datasets.splits(config.data), 0)
    assert [(len(fold.train), len(fold.test)) for fold in folds] == [(60, 40)] * 8
    assert datasets.grammar(config) is None


def test_the_docs_protocol_is_found_by_its_target(tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/experiments.md").read_text()
    (tmp_path / "my_protocols.py").write_text(re.findall(r"```python\n(.*?)```", page, re.DOTALL)[0])
    monkeypatch.syspath_prepend(tmp_path)
    protocol = instantiate(configured("+protocol._target_=my_protocols.LastSpeaker").protocol)
    ann, bob = SimpleNamespace(speaker="ann"), SimpleNamespace(speaker="bob")
    assert protocol(Fold([bob, ann]), 0) == [Fold([ann], [], [bob], "bob")]


def test_conditions_of_your_own_come_from_a_file_or_from_overrides(synthetic, synthetic_run, tmp_path):
    (tmp_path / "conditions").mkdir()
    (entry,) = re.findall(
        r"```yaml\n(.*?)```", (Path(__file__).parents[2] / "docs/experiments.md").read_text(), re.DOTALL
    )
    (tmp_path / "conditions/mine.yaml").write_text(entry)
    manifest = write_manifest(tmp_path / "one.csv", read_manifest(synthetic.test)[:1])
    lag = "+conditions.lag._target_=avsr_torch.data.corruption.Shift", "+conditions.lag.seconds=[0.08]"
    options = "conditions=mine", "conditions.white.snr=5", *lag, "methods=video", "data.workers=0"
    places = f"model_dir={synthetic_run}/model", f"data.test={manifest}", f"output_dir={tmp_path}/out"
    with counted(Blur, "forward") as blurred:
        assert avsr("evaluate", "--config-dir", tmp_path, *options, *places) == 0
    names = [result.name for result in Results.read(tmp_path / "out").by_condition]
    assert names == ["clean", "white noise on a blurred picture 5 dB SNR", "lag 0.08"]
    assert blurred.call_count == 1


@pytest.mark.parametrize(
    ("name", "options", "methods"),
    [
        ("msp_paper", ["conditions.mpeg4=null", "conditions.blur=null"], "audio video concat weighted msp"),
        (
            "multistream_paper",
            ["protocol=given", "oracle.weights=[0.2,0.8]", "stages.snr.snrs=[0,20]"],
            "audio video weighted async snr async_snr weighted_(oracle) async_(oracle)",
        ),
    ],
)
def test_the_papers_experiments_run_on_any_manifest(synthetic, tmp_path, name, options, methods):
    options = f"experiment={name}", *options, "conditions.white.snr=[-10]", *DRAWN_FACE, *QUICK
    assert avsr("train", *options, f"data.train={synthetic.train}", f"output_dir={tmp_path}") == 0
    results = Results.read(tmp_path)
    assert results.methods == [method.replace("_(", " (") for method in methods.split()]
    noisy = results.by_condition[1].name
    assert results.metrics[noisy, results.main]["wer"] < results.metrics[noisy, "audio"]["wer"]


def test_features_of_your_own_join_a_recordings_sound(synthetic, tmp_path, caplog):
    clips, rows = read_manifest(synthetic.train), ["path,text,noise@25"]
    for number, each in enumerate(clips):
        shape = round(25 * Recording(each.clip).duration * (2 if number == 1 else 1)), 3 if number else 4
        np.save(tmp_path / f"{number}.npy", np.random.default_rng(number).normal(size=shape))
        rows.append(f"{each.clip.path},{each.text},{number}.npy")
    (tmp_path / "both.csv").write_text("\n".join(rows))
    options = f"data.train={tmp_path}/both.csv", "streams=[audio,noise]", "fusion=weighted", *QUICK, *PLAIN
    assert avsr("train", *options, f"output_dir={tmp_path}/run") == 0
    assert "0.npy: the stream noise has shape [frames, 3]" in caplog.text
    assert "check the manifest's frame rates" in caplog.text
    model = Recognizer.load(tmp_path / "run/model")
    assert model.transcribe(read_manifest(tmp_path / "both.csv")[2].clip).text == clips[2].text
    alone = model.transcribe(clips[2].clip.path)
    assert alone.words and alone.warnings[0].endswith("has no noise features")
    np.save(tmp_path / "2.npy", np.full((10, 3), np.nan))
    assert model.transcribe(read_manifest(tmp_path / "both.csv")[2].clip).words == alone.words
