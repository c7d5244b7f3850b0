"""The picture of a training run."""

from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

from matplotlib.figure import Figure

_PANELS = {"log_likelihood": "log-likelihood per frame", "loss": "loss"}


def plot_curves(history: Sequence[tuple[str, dict[str, float]]], path: Path) -> None:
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
