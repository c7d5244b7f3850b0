from omegaconf import OmegaConf

from avsr_torch.jobs.datasets import splits


def test_a_speaker_is_one_person_however_the_name_is_typed(tmp_path):
    (tmp_path / "a.wav").touch()
    for part, names in {"train": ["Ann", "bob", "ann.", ""], "test": ["\uff21NN"]}.items():
        rows = "".join(f"a.wav,yes,{name}\n" for name in names)
        (tmp_path / f"{part}.csv").write_text(f"path,text,speaker\n{rows}", encoding="utf-8")
    data = {"train": str(tmp_path / "train.csv"), "test": str(tmp_path / "test.csv"), "words": None}
    for speaker, expected in [(None, ["Ann", "bob", "Ann", None, "Ann"]), ("ANN", ["Ann"] * 3)]:
        fold = splits(OmegaConf.create(data | {"speaker": speaker}))
        assert [each.speaker for each in (*fold.train, *fold.test)] == expected
