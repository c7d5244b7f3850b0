"""Runs the example of docs/extending.md."""

import csv
import json
import re
import runpy
import shlex
import sys
from pathlib import Path

import pytest
import safetensors.torch

from tests.commands import avsr

PAGE = (Path(__file__).parents[2] / "docs" / "extending.md").read_text()


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    folder = tmp_path_factory.mktemp("example")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        for name, code in re.findall(r"```python\n# (\S+)\n(.*?)```", PAGE, re.DOTALL):
            Path(name).write_text(code)
        runpy.run_path("make_corpus.py")
        (commands,) = re.findall(r"```bash\n(.*?)```", PAGE, re.DOTALL)
        for command in commands.replace("\\\n", "").splitlines():
            assert avsr(*shlex.split(command)[1:]) == 0
        yield folder
    del sys.modules["my_rules"]


def rows(path):
    with path.open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def test_the_rule_is_trained_swept_and_reported_beside_the_built_in_ones(example):
    jobs = rows(example / "sweep/report/sweep.csv")
    assert {(job["job"], job["rules.surest.sharpness"]) for job in jobs} == {("0", "0.5"), ("1", "2")}
    rates = {row["method"]: float(row["wer"]) for row in rows(example / "sweep/report/job-1-errors.csv")}
    assert {"mic", "ultrasound", "concat", "weighted", "msp", "surest"} <= set(rates)
    assert rates["surest"] == rates["weighted"] == 0
    assert safetensors.torch.load_file(example / "sweep/1/model/model.safetensors")[
        "fusions.surest.rule.log_trust"
    ].any()


def test_the_saved_model_works_when_its_class_is_named(example):
    metrics = json.loads((example / "out/metrics.json").read_text())
    assert (metrics["fusion"], metrics["wer"], metrics["words"]) == ("surest", 0, 12)
    runpy.run_path("use.py")


def test_a_model_never_names_the_module_to_import(example):
    assert "my_rules" not in (example / "sweep/0/model/config.json").read_text()
    message = avsr("evaluate", "model_dir=sweep/0/model", "data.test=test.csv", "output_dir=other")
    assert "'SurestStream' is not a built-in component" in message


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ("+rules.mine._target_=nowhere.Rule", "can't import nowhere.Rule"),
        ("+rules.mine._target_=torch.nn.Identity", "whose attribute `streams`"),
        ("+rules.mic._target_=my_rules.SurestStream", "'mic' can't name a stream or a rule"),
        ("+rules.weighted.weights.mike=1", "names ['mike']"),
        ("corruption=white", "can't reach features in .npy files"),
    ],
)
def test_a_mistake_is_one_message_before_any_work(example, override, cause):
    assert cause in avsr("train", "data.train=train.csv", override, "output_dir=mistaken")
    assert not (example / "mistaken").exists()
