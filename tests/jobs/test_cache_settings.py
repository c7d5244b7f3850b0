import json
import os

from tests.commands import avsr

BRIEF = ["streams=[audio]", *(f"stages.{stage}=null" for stage in ("sequence", "weighting", "confidence"))]


def test_the_limit_evicts_only_what_the_run_does_not_use_and_changes_no_model(synthetic, tmp_path):
    def train(name, *settings):
        places = [f"cache_dir={tmp_path}/cache", f"output_dir={tmp_path / name}"]
        assert avsr("train", *synthetic.overrides, *BRIEF, *places, *settings) == 0
        digest = json.loads((tmp_path / name / "training.json").read_text())["digest"]
        return digest, (tmp_path / name / "model" / "model.safetensors").read_bytes()

    (old := tmp_path / "cache" / "ab" / f"{'ab' * 32}.safetensors").parent.mkdir(parents=True)
    old.write_bytes(bytes(1000))
    os.utime(old, (0, 0))
    limited = train("limited", "cache_limit_gb=1e-6")
    entries = {entry: entry.stat().st_ino for entry in tmp_path.glob("cache/*/*.safetensors")}
    assert old not in entries and len(entries) >= 36 + 8
    assert train("default") == limited
    assert {entry: entry.stat().st_ino for entry in tmp_path.glob("cache/*/*.safetensors")} == entries


def test_a_limit_that_is_no_size_is_refused_in_one_line(synthetic, tmp_path):
    message = avsr("train", *synthetic.overrides, "cache_limit_gb=5GB", f"output_dir={tmp_path}")
    assert message == "avsr train: cache_limit_gb must be a number of gigabytes above 0, or inf for no limit, got '5GB'"
