import json
import shutil

import hydra
import pytest

from avsr_torch import Recognizer
from avsr_torch.data.corpora import read_manifest
from avsr_torch.data.synthetic import write_corpus
from avsr_torch.jobs.sweeps import sweep
from tests.commands import QUICK, avsr

SOUND_ONLY = [*QUICK, "streams=[audio]"]


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    """Three phrases, each in a folder with four speakers inside."""
    folder = tmp_path_factory.mktemp("layouts")
    said = read_manifest(write_corpus(folder / "source", train=3, dev=1, test=1)[0])
    for each in said:
        for speaker in ("ann", "bob", "cy", "dee"):
            (folder / "clips" / each.text / speaker).mkdir(parents=True)
            shutil.copy(each.clip.path, folder / "clips" / each.text / speaker)
    return folder / "clips"


def test_check_shows_both_readings_and_takes_the_setting(tree, capsys):
    assert avsr("check", tree, *SOUND_ONLY) == 1
    assert "data.layout=word/speaker  if the words are" in capsys.readouterr().err
    avsr("check", tree, *SOUND_ONLY, "data.layout=word/speaker")
    words = {word for folder in tree.iterdir() for word in folder.name.split()}
    assert f"{len(words)} different words" in capsys.readouterr().out


def test_train_and_evaluate_take_the_setting_or_the_grammar_s_words(tree, tmp_path):
    phrases = sorted(folder.name for folder in tree.iterdir())
    (tmp_path / "phrases.gram").write_text(f"public <phrase> = {' | '.join(phrases)};")
    (tmp_path / "main.gram").write_text("import <phrases.*>; public <main> = <phrase>;")
    train = ["train", f"data.train={tree}", *SOUND_ONLY]
    assert "either of two levels" in avsr(*train, f"output_dir={tmp_path / 'stopped'}")
    for name, setting in {"set": "data.layout=word/speaker", "settled": f"grammar={tmp_path / 'main.gram'}"}.items():
        assert avsr(*train, setting, f"output_dir={tmp_path / name}") == 0
    for file in tmp_path.glob("*.gram"):
        file.unlink()  # a model holds its grammar, with all that it imported
    for name, settings in {"set": ["data.layout=word/speaker"], "settled": []}.items():
        model, out = tmp_path / name / "model", tmp_path / name / "test"
        assert Recognizer.load(model).grammar.vocabulary == tuple(sorted(set(" ".join(phrases).split())))
        test = [f"model_dir={model}", f"data.test={tree}", "data.workers=0", f"output_dir={out}"]
        assert avsr("evaluate", *test, *settings) == 0
        assert json.loads((out / "metrics.json").read_text())["words"] == 4 * len(" ".join(phrases).split())


def test_a_sweep_s_job_is_a_new_one_when_an_imported_grammar_changes(tree, tmp_path):
    (tmp_path / "main.gram").write_text("import <words.*>; public <main> = <word>;")
    settings = [f"data.train={tree}", "data.layout=word/speaker", f"grammar={tmp_path / 'main.gram'}"]
    with hydra.initialize_config_module("avsr_torch.conf", version_base="1.3"):
        config = hydra.compose("train", [*settings, f"output_dir={tmp_path}"])
    identities = []
    for word in ("bake", "make", "bake"):
        (tmp_path / "words.gram").write_text(f"public <word> = {word};")
        identities.append(sweep._identity(config))
    assert identities[0] == identities[2] != identities[1]
