import shutil

from avsr_torch.data.corpora import read_manifest
from tests.pages import run_examples


def test_the_examples_on_the_recognition_page_run(synthetic, synthetic_run, tmp_path, monkeypatch, capsys):
    said = read_manifest(synthetic.train)[0]
    shutil.copytree(synthetic_run / "model", tmp_path / "run/model")
    shutil.copy(said.clip.path, tmp_path / "clip.mp4")
    monkeypatch.chdir(tmp_path)
    emissions = run_examples("recognition.md")["recognizer"].scorer.emissions
    assert capsys.readouterr().out.startswith(f"{said.text} ()")
    assert emissions["audio"].means.grad.any() and emissions["video"].means.grad.any()
