import csv
import json
import re

import pytest

from avsr_torch.evaluation.experiments.results import ConditionResult, Results, write_csv
from avsr_torch.evaluation.reports import plots
from avsr_torch.evaluation.reports.console import print_wer_table
from tests.commands import avsr
from tests.evaluation.reports.reading import Page, rows

AWKWARD = '=1+1<script>alert("x")</script>$\\frac$'


def results(speaker="ann", word="yes", model="", snr=0.0, methods=("audio", "msp")):
    clips = [
        {"path": f"{n}.wav", "speaker": [speaker, "bob"][n % 2], "fold": "all", "reference": word} for n in range(8)
    ]
    heard = {"audio": ["no"] * 7 + [word], "msp": [word] * 7 + [""]}
    result = ConditionResult(
        f"{speaker} {snr:g}", speaker, snr, {name: heard[name] for name in methods}, frames=8, kbps=[4.0, 5.0]
    )
    result.valid, result.chosen, result.timelines = {speaker: 6}, {speaker: 2, "video": 4}, [[0, 1, -1]]
    return Results(speaker, methods[-1], clips, [result], {"audio": f"_{speaker}"}, model)


def test_a_run_becomes_one_page_with_its_figures_and_tables_beside_it(tmp_path):
    results().write(tmp_path)
    assert avsr("report", tmp_path) == 0
    page, folder = Page(tmp_path), tmp_path / "report"
    assert len(page.links) == len(list(folder.glob("*.png"))) == 3
    assert all(link.startswith("data:image/png;base64,") for link in page.links)
    assert [(row["method"], row["wer"]) for row in rows(folder / "errors.csv")] == [("_ann", "0.875"), ("msp", "0.125")]
    test = rows(folder / "significance.csv")[0]
    assert (test["method"], float(test["wer_difference"]), float(test["p"])) == ("msp", -0.75, 18 / 256)
    speakers = {(row["speaker"], row["method"]): float(row["wer"]) for row in rows(folder / "speakers.csv")}
    assert speakers == {("ann", "_ann"): 1, ("ann", "msp"): 0, ("bob", "_ann"): 0.75, ("bob", "msp"): 0.25}
    assert [list(row.values())[2:] for row in rows(folder / "confusions.csv")] == [["yes", "no", "7"], ["yes", "", "1"]]
    assert "4.5 (4.0\u20135.0)" in page.text


def test_what_users_wrote_stays_text(tmp_path):
    results(AWKWARD, AWKWARD).write(tmp_path)
    assert avsr("report", tmp_path) == 0
    page = Page(tmp_path)
    assert "script" not in page.tags
    assert AWKWARD in page.text
    for path in tmp_path.rglob("*.csv"):
        assert not any(cell.startswith("=") for row in rows(path) for cell in (*row, *row.values()))
    found = results(AWKWARD)
    with plots.style():
        labels = plots.error_figure(found, "", found.by_condition).legends[0].get_texts()
    assert [(label.get_text().strip()[:5], label.get_parse_math()) for label in labels] == [
        ("_=1+1", False),
        ("msp", False),
    ]


def test_a_sweep_is_ranked_by_dev_error_and_not_by_test_error(tmp_path):
    for job, (dev_wer, method) in enumerate([(0.3, "msp"), (0.1, "audio")]):
        results(methods=[method]).write(tmp_path / str(job))
        (tmp_path / f"{job}/training.json").write_text(json.dumps({"dev_wer": {"msp": dev_wer}, "fusion": "msp"}))
        (tmp_path / f"{job}/train.yaml").write_text(f"seed: 0\nmodel: {{mixtures: {job + 1}}}")
    assert avsr("report", tmp_path) == 0
    ranked = [(row["settings"], row["test_wer"]) for row in rows(tmp_path / "report/sweep.csv")]
    assert ranked == [("model.mixtures=2", "0.875"), ("model.mixtures=1", "0.125")]


def test_new_results_take_the_last_report_away(tmp_path):
    results().write(tmp_path)
    assert avsr("report", tmp_path) == 0
    (tmp_path / "report/notes.txt").touch()
    results(word="no").write(tmp_path)
    assert [path.name for path in (tmp_path / "report").glob("[!.]*")] == ["notes.txt"]


def test_jobs_that_only_tested_are_ranked_by_what_they_found(tmp_path):
    for job, method in enumerate(["audio", "msp"]):
        results(methods=[method], model="same").write(tmp_path / str(job))
    assert avsr("report", tmp_path) == 0
    assert [row["job"] for row in rows(tmp_path / "report/sweep.csv")] == ["1", "0"]


def test_a_sweeps_settings_and_folder_names_stay_text(tmp_path):
    for job in ("=1+1", "<script>"):
        (tmp_path / job).mkdir()
        (tmp_path / job / "training.json").write_text(json.dumps({"dev_wer": {AWKWARD: 0.1}, "fusion": AWKWARD}))
        (tmp_path / job / "train.yaml").write_text(json.dumps({AWKWARD: job}))
    assert avsr("report", tmp_path) == 0
    assert "script" not in Page(tmp_path).tags
    assert f"{AWKWARD}=<script>" in Page(tmp_path).text
    for path in tmp_path.rglob("*.csv"):
        assert not any(cell.startswith("=") for row in rows(path) for cell in (*row, *row.values()))


@pytest.mark.parametrize("text", ["=A1", "+A1", "-A1", "@A1", " =A1", "\uff1dA1"])
def test_no_text_becomes_a_formula_and_numbers_stay_numbers(tmp_path, text):
    write_csv(tmp_path / "a.csv", [{"text": text, "plain": 'a "b", c=d', "number": -0.5}])
    assert rows(tmp_path / "a.csv") == [{"text": f"'{text}", "plain": 'a "b", c=d', "number": "-0.5"}]


@pytest.mark.parametrize("divider", ",;\t")
def test_no_formula_appears_where_a_spreadsheet_divides_rows_otherwise(tmp_path, divider):
    texts = [f"{before}{gap}=A1" for before in ("", "a", 'a"') for gap in (",", ";", "; ", "\t", "\n", "\r", ';"')]
    write_csv(tmp_path / "a.csv", [{"first": text, "second": text} for text in texts])
    with (tmp_path / "a.csv").open(encoding="utf-8-sig", newline="") as file:
        assert not [cell for row in csv.reader(file, delimiter=divider) for cell in row if cell.strip()[:1] == "="]


def test_the_terminals_table_takes_no_name_for_markup(capsys):
    found = results("[/bold]:smile:")
    found.by_condition[0].name = "[red]loud"
    print_wer_table(found)
    assert {"_[/bold]:smile:", "[red]loud"} <= set(capsys.readouterr().out.split())


def test_jobs_that_test_one_model_share_their_plots(tmp_path):
    for job, (snr, method) in enumerate([(0, "audio"), (0, "msp"), (10, "audio")]):
        results(model="same", snr=snr, methods=[method]).write(tmp_path / str(job))
    assert avsr("report", tmp_path) == 0
    cells = [(row["level"], row["method"]) for row in rows(tmp_path / "report/errors.csv")]
    assert cells == [("0", "_ann"), ("0", "msp"), ("10", "_ann")]


def test_a_run_that_only_trained_shows_its_dev_results(synthetic_run, tmp_path):
    for name in ("training.json", "train.yaml", "curves.png"):
        (tmp_path / name).write_bytes((synthetic_run / name).read_bytes())
    assert avsr("report", tmp_path) == 0
    assert len(Page(tmp_path).links) == 1
    assert {"audio", "video", "msp"} <= {row["fusion"] for row in rows(tmp_path / "report/dev.csv")}


@pytest.mark.parametrize(
    ("content", "cause"), [(None, "holds no finished run"), ("{", "not JSON"), ('{"wer": 1}', "not a file of results")]
)
def test_a_folder_without_results_is_explained(tmp_path, capsys, content, cause):
    if content:
        (tmp_path / "results.json").write_text(content)
    assert avsr("report", tmp_path) == 1
    assert re.search(f"{tmp_path.name}.*{cause}", capsys.readouterr().err)
