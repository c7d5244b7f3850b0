"""A run or a sweep as one HTML page that needs no other file, with its figures and tables beside it."""

import base64
import io
import os
import re
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from statistics import mean
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from avsr_torch.errors import InputError
from avsr_torch.evaluation.experiments.results import ORACLE, REPORT_FILES, Results, merged, remove_report, write_csv
from avsr_torch.evaluation.reports import plots, tables
from avsr_torch.evaluation.reports.job_records import natural_order
from avsr_torch.evaluation.reports.runs import Run, differences, find_runs, ranking, unfinished_jobs

_COMMONEST = 6
_TABLES = {
    "errors": tables.error_rows,
    "significance": tables.significance_rows,
    "speakers": tables.speaker_rows,
    "confusions": tables.confusion_rows,
    "conditions": tables.condition_rows,
    "hypotheses": tables.hypothesis_rows,
}


def summary(directory: Path) -> str:
    """Write the report. Returns a sweep's ranking, and then the path of the page."""
    (runs, earlier), lines = find_runs(directory), []
    if runs[0].directory != directory:
        lines.append(f"{'job':>4}  {runs[0].ranked_on + ' WER':>8}  settings")
        for row in ranking(runs):
            wer = row[f"{runs[0].ranked_on}_wer"]
            lines.append(f"{row['job']:>4}  {'-' if wer is None else format(wer, '.2%'):>8}  {row['settings']}")
        if earlier:
            names = ", ".join(run.directory.name for run in earlier)
            lines.append(f"Not ranked, as they belong to earlier sweeps: {names}")
    return "\n".join([*lines, str(write_report(directory))])


def write_report(directory: Path) -> Path:
    """Write `directory/report/`, and return the path of the page in it."""
    (runs, earlier), folder = find_runs(directory), directory / REPORT_FILES.parent
    environment = Environment(
        loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    environment.filters["percent"] = lambda share: f"{100 * share:.1f}"
    try:
        with _replacing(directory) as draft, plots.style():
            if runs[0].directory == directory:
                content: dict[str, Any] = {"sweep": None, "sections": [_section(runs[0], draft)]}
            else:
                content = _sweep(directory, runs, earlier, draft)
            page = environment.get_template("report.html").render(name=directory.resolve().name, **content)
            (draft / "report.html").write_text(page, encoding="utf-8", errors="xmlcharrefreplace")
    except OSError as error:
        raise InputError(f"{folder}: can't write the report: {error.strerror}") from None
    return folder / "report.html"


@contextmanager
def _replacing(directory: Path) -> Iterator[Path]:
    """An empty folder, whose files then take the place of the last report's."""
    listing = directory / REPORT_FILES
    (folder := listing.parent).mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".draft-", dir=folder) as draft:
        yield Path(draft)
        remove_report(directory)
        made = list(Path(draft).iterdir())
        listing.write_bytes(b"\0".join(os.fsencode(path.name) for path in made))
        for path in made:
            path.replace(folder / path.name)


def _sweep(directory: Path, runs: Sequence[Run], earlier: Sequence[Run], folder: Path) -> dict[str, Any]:
    rows, settings, ranked_on = ranking(runs), differences(runs), runs[0].ranked_on
    write_csv(folder / "sweep.csv", [row | each for row, each in zip(rows, settings, strict=True)])
    bars = {f"{row['job']}: {row['settings']}": wer for row in rows if (wer := row[f"{ranked_on}_wer"]) is not None}
    figure = _picture(plots.sweep_figure(bars, ranked_on), folder / "sweep.png") if bars else None
    tested = [
        run.results for run in sorted(runs, key=lambda run: natural_order(run.directory)) if run.results is not None
    ]
    if len(tested) == len(runs) and (together := merged(tested)):
        shared = {name: value for name, value in runs[0].settings.items() if name not in settings[0]}
        sections = [_section(Run(directory, shared, together, {}, None), folder, heading="All jobs together")]
    else:
        sections = [
            _section(run, folder, f"job-{row['job']}-", f"Job {row['job']}: {row['settings']}")
            for run, row in zip(runs, rows, strict=True)
        ]
    others = {"earlier": ranking([*runs, *earlier])[len(runs) :], "unfinished": unfinished_jobs(directory)}
    return {"sweep": {"rows": rows, "ranked_on": ranked_on, "figure": figure, **others}, "sections": sections}


def _section(run: Run, folder: Path, prefix: str = "", heading: str = "") -> dict[str, Any]:
    """What the page shows of one run. Its files' names begin with `prefix`."""
    curves = run.directory / "curves.png"
    if run.dev_wer:
        write_csv(folder / f"{prefix}dev.csv", [{"fusion": name, "dev_wer": wer} for name, wer in run.dev_wer.items()])
    return {
        "heading": heading,
        "settings": run.settings,
        "dev_wer": run.dev_wer,
        "curves": _embedded(curves.read_bytes()) if curves.is_file() else None,
        "test": run.results and _test(run.results, folder, prefix),
    }


def _test(results: Results, folder: Path, prefix: str) -> dict[str, Any]:
    rows = {name: make(results) for name, make in _TABLES.items()}
    for name, table in rows.items():
        if table:
            write_csv(folder / f"{prefix}{name}.csv", table)
    main, first = results.label(results.main), results.by_condition[0].name
    figures = {}
    for number, (series, by_condition) in enumerate(plots.series_of(results).items(), 1):
        name = "-".join(["errors", str(number), *re.findall("[a-z0-9]+", series.lower())[:4]])[:60]
        figures[series] = _picture(plots.error_figure(results, series, by_condition), folder / f"{prefix}{name}.png")
    mistakes: dict[str, Counter[tuple[str, str]]] = defaultdict(Counter)
    for row in rows["confusions"]:
        mistakes[row["method"]][row["said"], row["recognised"]] += row["count"]
    by_speaker = defaultdict(list)
    for row in rows["speakers"]:
        by_speaker[row["speaker"], row["method"]].append(row)
    choices = matrix = None
    if any(result.chosen for result in results.by_condition):
        choices = _picture(plots.choice_figure(results), folder / f"{prefix}msp-choices.png")
    if main in mistakes:
        title = f"{main}, {'all conditions' if len(results.by_condition) > 1 else first}"
        matrix = _picture(plots.confusion_figure(mistakes[main], title), folder / f"{prefix}confusions.png")
    return {
        "results": results,
        "main": main,
        "methods": [results.label(method) for method in results.methods],
        "rejecting": [results.label(method) for method in results.rejecting],
        "words": sum(len(text.split()) for text in results.references),
        "folds": len({clip["fold"] for clip in results.clips}),
        "has_oracle": any(method.endswith(ORACLE) for method in results.methods),
        "errors": {(row["condition"], row["method"]): row for row in rows["errors"]},
        "means": {results.label(method): wer for method, wer in results.mean_wer.items()},
        "tests": {(row["condition"], row["other"]): row for row in rows["significance"] if row["method"] == main},
        "speakers": Counter(sorted(results.speakers)),
        "by_speaker": {key: (own[0]["wer"], mean(row["wer"] for row in own)) for key, own in by_speaker.items()},
        "commonest": {method: counts.most_common(_COMMONEST) for method, counts in mistakes.items()},
        "conditions": rows["conditions"],
        "streams": list(dict.fromkeys(stream for result in results.by_condition for stream in result.valid)),
        "figures": figures,
        "choices": choices,
        "matrix": matrix,
    }


def _picture(figure: Figure, path: Path) -> str:
    """Save the figure, and return it as a data URL."""
    figure.savefig(buffer := io.BytesIO(), format="png")
    path.write_bytes(buffer.getvalue())
    return _embedded(buffer.getvalue())


def _embedded(png: bytes) -> str:
    return "data:image/png;base64," + base64.b64encode(png).decode()
