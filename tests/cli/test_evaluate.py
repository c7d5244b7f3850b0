import csv

from avsr_torch.data.manifest import read_manifest
from tests.commands import avsr

CONDITION = "+conditions.white={_target_:avsr_torch.data.corruption.WhiteNoise,snr:40}"  # so that trials are kept


def test_a_grammar_and_a_threshold_apply_and_never_reuse_the_trials_of_others(synthetic_run, synthetic, tmp_path):
    first, *others = read_manifest(synthetic.test)
    second = next(each for each in others if each.text != first.text)
    (tmp_path / "test.csv").write_text(f"path,text\n{first.clip.path},{first.text}\n")
    grammar = tmp_path / "mes ordres.txt"
    common = f"model_dir={synthetic_run}/model", f"data.test={tmp_path}/test.csv", f"output_dir={tmp_path}/out"

    def heard(phrase, threshold):
        grammar.write_text(phrase)
        settings = f"grammar={grammar}", f"threshold={threshold}", CONDITION, "methods=[audio]"
        assert avsr("evaluate", *common, *settings, "data.workers=0") == 0
        with (tmp_path / "out/hypotheses.csv").open(encoding="utf-8-sig") as file:
            return next(csv.DictReader(file))["hypothesis"]

    assert [heard(first.text, 0), heard(second.text, 0), heard(second.text, 1)] == [first.text, second.text, ""]
    assert "a number from 0 to 1" in avsr("evaluate", *common, "threshold=high")
