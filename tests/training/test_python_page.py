from avsr_torch import Recognizer
from avsr_torch.data.corpora import read_manifest
from tests.pages import run_examples


def test_the_guide_trains_and_tunes_models_that_recognise(synthetic, tmp_path, monkeypatch):
    for name, manifest in ("train", synthetic.train), ("dev", synthetic.dev):
        rows = [f"{each.clip.path},{each.text}" for each in read_manifest(manifest)]
        (tmp_path / f"{name}.csv").write_text("\n".join(["path,text", *rows]))
    monkeypatch.chdir(tmp_path)
    assert run_examples("python.md")["trained"].dev_wer["robust_audio"] < 0.1
    said = read_manifest(synthetic.train)[0]
    for folder in "tuned", "reestimated":
        assert Recognizer.load(folder).transcribe(said.clip).text == said.text
