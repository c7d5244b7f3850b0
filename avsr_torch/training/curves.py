"""The picture of a training run."""

from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

from matplotlib.figure import Figure


def plot_curves(history: Sequence[tuple[str, dict[str, float]]], path: Path) -> None:
    """The log-likelihood of each pass, one line a stage."""
    figure = Figure(figsize=(9, 4), layout="constrained")
    axes = figure.subplots()
    axes.set(xlabel="pass over the training clips", ylabel="log-likelihood per frame")
    for title, rows in groupby(enumerate(history, 1), key=lambda row: row[1][0]):
        steps, values = zip(*((step, figures["log_likelihood"]) for step, (_, figures) in rows), strict=True)
        axes.plot(steps, values, marker=".", label=title)
    figure.legend(loc="outside right upper", fontsize="small")
    figure.savefig(path, dpi=110)
