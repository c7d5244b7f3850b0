import json
import shutil

import pytest
import torch

from avsr_torch import Recognizer
from avsr_torch.data.corpora import read_manifest
from avsr_torch.data.media import Recording, write_media
from tests.commands import avsr


def in_another_voice(manifest, folder, keep=lambda text: True):
    """The clips' sound, played a third faster and higher."""
    folder.mkdir()
    rows = ["path,text"]
    for each in read_manifest(manifest):
        if keep(each.text):
            write_media(folder / f"{each.clip.path.stem}.wav", sound=Recording(each.clip).sound(12000), rate=16000)
            rows.append(f"{each.clip.path.stem}.wav,{each.text}")
    (folder / "clips.csv").write_text("\n".join(rows))
    return folder / "clips.csv"


def test_a_few_clips_that_lack_a_word_adapt_the_model_to_a_new_voice(synthetic, synthetic_run, tmp_path):
    few = in_another_voice(synthetic.dev, tmp_path / "few", lambda text: "soup" not in text)
    test = in_another_voice(synthetic.train, tmp_path / "test")
    before = (synthetic_run / "model/model.safetensors").read_bytes()
    assert avsr("train", f"init_from={synthetic_run}/model", f"data.train={few}", f"output_dir={tmp_path}/new") == 0
    assert (synthetic_run / "model/model.safetensors").read_bytes() == before

    def error_rate(run, out):
        assert avsr("evaluate", f"model_dir={run}/model", f"data.test={test}", "fusion=audio", f"output_dir={out}") == 0
        return json.loads((out / "metrics.json").read_text())["wer"]

    assert error_rate(tmp_path / "new", tmp_path / "after") < error_rate(synthetic_run, tmp_path / "before") / 2
    old, new = (Recognizer.load(run / "model") for run in (synthetic_run, tmp_path / "new"))
    assert new.grammar == old.grammar
    torch.testing.assert_close(new.scorer.emissions["video"].state_dict(), old.scorer.emissions["video"].state_dict())


@pytest.mark.parametrize(
    ("setting", "cause"),
    [("init_from=nowhere", "nowhere/config.json"), ("fusion=best", "no fusion 'best'"), ("grammar={words}", "rice")],
)
def test_what_the_model_lacks_is_named(synthetic, synthetic_run, tmp_path, setting, cause):
    (tmp_path / "words.txt").write_text("bake rice\n")
    options = f"init_from={synthetic_run}/model", f"data.train={synthetic.dev}", f"output_dir={tmp_path}/new"
    assert cause in avsr("train", *options, setting.format(words=tmp_path / "words.txt"))


def test_dev_clips_that_tell_no_settings_apart_leave_the_balance_as_it_was(synthetic, synthetic_run, tmp_path):
    model = Recognizer.load(synthetic_run / "model")
    model.fusion("audio").word_penalty = 30.0
    model.save(tmp_path / "old")
    options = f"data.train={synthetic.dev}", f"data.dev={synthetic.dev}", "data.workers=0"
    assert avsr("train", f"init_from={tmp_path}/old", *options, f"output_dir={tmp_path}/new") == 0
    assert Recognizer.load(tmp_path / "new/model").fusion("audio").word_penalty == 30


def test_an_experiment_never_replaces_the_model_that_it_starts_from(synthetic, synthetic_run, tmp_path):
    model = shutil.copytree(synthetic_run / "model", tmp_path / "model")
    options = f"data.train={synthetic.dev}", f"data.test={synthetic.test}", f"output_dir={tmp_path}", "overwrite=true"
    assert "its own init_from" in avsr("train", f"init_from={model}", *options)
