"""What each epoch of a run logged, as `metrics.csv` and as a picture."""

import csv
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

from matplotlib.figure import Figure

from avsr_torch.errors import writing

History = Sequence[tuple[str, dict[str, float]]]
"""For each epoch, the title of its fit and its figures."""

_PANELS = {"log_likelihood": "log-likelihood per frame", "loss": "loss"}


def write_metrics(history: History, path: Path) -> None:
    rows = [{"stage": title, "step": step, **figures} for step, (title, figures) in enumerate(history)]
    with writing(path.parent), path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, sorted({column for row in rows for column in row}))
        writer.writeheader()
        writer.writerows(rows)


def plot_curves(history: History, path: Path) -> None:
    """One line a stage: the log-likelihood of each EM pass, and below it the loss of each epoch of gradient descent."""
    panels = {name: [(title, row[name]) for title, row in history if name in row] for name in _PANELS}
    panels = {name: points for name, points in panels.items() if points}
    figure = Figure(figsize=(9, 4 * max(len(panels), 1)), layout="constrained")
    for place, (name, points) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(len(panels), 1, place, xlabel="pass over the clips", ylabel=_PANELS[name])
        for title, rows in groupby(enumerate(points, 1), key=lambda row: row[1][0]):
            steps, values = zip(*((step, value) for step, (_, value) in rows), strict=True)
            axes.plot(steps, values, marker=".", label=title)
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1), fontsize="small")
    figure.savefig(path, dpi=110)
