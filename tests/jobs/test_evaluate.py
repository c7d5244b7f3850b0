import csv
import json

from avsr_torch import Recognizer
from avsr_torch.data.corpora import read_manifest
from tests.commands import avsr
from tests.evaluation.reports.reading import rows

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
            row = next(csv.DictReader(file))
        return row["hypothesis"], row["rejected"]

    assert heard(first.text, 0) == (first.text, "False")
    assert heard(second.text, 0) == (second.text, "False")
    assert heard(second.text, 1) == (second.text, "True")
    assert "a number from 0 to 1" in avsr("evaluate", *common, "threshold=high")


def test_rejection_changes_no_error_rate_and_has_a_column_of_its_own(synthetic_run, synthetic, tmp_path, capsys):
    model = Recognizer.load(synthetic_run / "model")
    model.threshold, model.rejecting = 1, ["adaptive"]
    model.save(tmp_path / "model")

    def metrics(*settings):
        common = f"model_dir={tmp_path}/model", f"data.test={synthetic.test}", "methods=[adaptive,msp]"
        assert avsr("evaluate", *common, *settings, "data.workers=0", f"output_dir={tmp_path}/out") == 0
        return json.loads((tmp_path / "out/metrics.json").read_text())

    accepting = metrics("threshold=0")
    assert "rejected" not in capsys.readouterr().out
    rejecting = metrics()
    assert rejecting["wer"] == accepting["wer"] < 0.2
    assert (accepting["rejected"], rejecting["rejected"]) == (0, 1)
    assert {row["method"]: row["rejected"] for row in rows(tmp_path / "out/report/errors.csv")} == {
        "adaptive": "1.0",
        "msp": "0.0",
    }
    assert "rejected by" in capsys.readouterr().out
    assert "rejected by\nadaptive" in (tmp_path / "out/report/report.html").read_text()
