"""A report's figures. Draw them inside `style()`."""

import warnings
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import cycle
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap, PowerNorm
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from avsr_torch.evaluation.experiments.results import ORACLE, ConditionResult, Results
from avsr_torch.features.signal import FRAME_RATE

# Okabe and Ito's colours, which colour-blind readers can tell apart, then some of Paul Tol's.
_COLOURS = ["#0072B2", "#E69F00", "#009E73", "#CC79A7", "#D55E00", "#56B4E9"]
_COLOURS += ["#332288", "#999933", "#882255", "#44AA99", "#777777", "#000000"]
_MARKERS = "os^DvP<X>ph"
_TICKS = (0, 1, 2, 5, 10, 20, 40, 60, 80, 100, 200, 400)
_NOTHING = "#e8e8e8"
_MOST_WORDS = _MOST_JOBS = 30
_LOST = 0.9  # of a stream's valid frames, below which a plot says so
_STYLE: Any = {
    "text.parse_math": False,  # a dollar sign in a user's word is a dollar sign
    "text.usetex": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
    "savefig.dpi": 200,
}


@contextmanager
def style() -> Iterator[None]:
    with mpl.rc_context(_STYLE), warnings.catch_warnings():
        # The page and the CSV files show the words of a script that the font lacks.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def series_of(results: Results) -> dict[str, list[ConditionResult]]:
    """Each series' results, after the clean condition's. Without any series, all results make one."""
    base = [result for result in results.by_condition if not result.series]
    names = dict.fromkeys(result.series for result in results.by_condition if result.series)
    return {name: [*base, *(result for result in results.by_condition if result.series == name)] for name in names} or {
        "": base
    }


def error_figure(results: Results, series: str, by_condition: Sequence[ConditionResult]) -> Figure:
    """Word error rate against the level of corruption, a line for each method, with 95% intervals."""
    labels = [_legible(results.label(method)) for method in results.methods]
    figure = Figure(figsize=(6 + 0.07 * max(map(len, labels)), 3.6))
    axes = figure.subplots()
    methods, handles, top = results.methods, [], 5.0
    fusions = dict.fromkeys(method.removesuffix(ORACLE) for method in methods)
    looks = dict(zip(fusions, zip(cycle(_COLOURS), cycle(_MARKERS)), strict=False))
    spread = 0.3 if len(by_condition) > 1 else 0.8  # side by side, so that the intervals can be told apart
    for number, method in enumerate(methods):
        cells = [(x, results.metrics.get((result.name, method))) for x, result in enumerate(by_condition)]
        points = [(x, cell["wer"], *cell["confidence_interval"]) for x, cell in cells if cell]
        x, wer, low, high = np.reshape(points, (-1, 4)).T * [[1], [100], [100], [100]]
        x = x + spread * ((number + 0.5) / len(methods) - 0.5)
        colour, marker = looks[method.removesuffix(ORACLE)]
        oracle: Any = {"linestyle": "--", "markerfacecolor": "white"} if method.endswith(ORACLE) else {}
        width = 2.0 if method == results.main else 1.1
        axes.vlines(x, low, high, color=colour, linewidth=0.8, alpha=0.6)
        handles += axes.plot(x, wer, color=colour, marker=marker, markersize=4, lw=width, clip_on=False, **oracle)
        top = max(top, *high, 0)
    axes.set_xticks(range(len(by_condition)), [_tick(result) for result in by_condition])
    _mark_losses(axes, by_condition)
    reached = ", and in brackets what was reached" * any(result.kbps and result.level for result in by_condition)
    axes.set(xlabel=_legible(series, 60) + reached, xlim=(-0.45, len(by_condition) - 0.55))
    _error_axis(axes, top)
    figure.legend(handles, labels, loc="outside right center")
    return figure


def choice_figure(results: Results) -> Figure:
    """The combination of streams that MSP took on each frame of the first clips, and its share of all frames."""
    by_condition = [result for result in results.by_condition if result.chosen]
    names = list(by_condition[0].chosen)
    colours = _combination_colours(names, results.methods)
    figure = Figure(figsize=(9, 1.3 + 0.2 * len(by_condition)))
    timeline, shares = figure.subplots(1, 2, sharey=True, width_ratios=[4, 1])
    lengths = [max(lengths) for lengths in zip(*(map(len, result.timelines) for result in by_condition), strict=False)]
    starts = np.cumsum([0, *lengths])
    picture = np.full((len(by_condition), max(starts[-1], 1)), -1)
    for row, result in enumerate(by_condition):
        for start, choices in zip(starts[:-1], result.timelines, strict=False):
            picture[row, start : start + len(choices)] = choices
        parts = np.array(list(result.chosen.values())) * 100 / max(result.frames, 1)
        shares.barh(row, parts, 0.85, parts.cumsum() - parts, color=colours)
    extent = (0, picture.shape[1] / FRAME_RATE, len(by_condition) - 0.5, -0.5)
    palette = ListedColormap([_NOTHING, *colours])
    timeline.imshow(
        picture, palette, vmin=-1.5, vmax=len(names) - 0.5, extent=extent, aspect="auto", interpolation="none"
    )
    timeline.hlines(np.arange(len(by_condition) + 1) - 0.5, *extent[:2], color="white", linewidth=2)
    timeline.vlines(starts[1:-1] / FRAME_RATE, *extent[2:], color="white", linewidth=3)
    timeline.set_yticks(range(len(by_condition)), [_legible(result.name) for result in by_condition])
    timeline.set_xlabel("time through the first test clips (s)")
    said = timeline.secondary_xaxis("top")
    middles = (starts[:-1] + starts[1:]) / 2 / FRAME_RATE
    said.set_xticks(middles, [_legible(text, 90 // len(lengths)) for text in results.references[: len(lengths)]])
    said.tick_params(length=0)
    shares.set(xlabel="all test frames (%)", xlim=(0, 100))
    shares.tick_params(left=False)
    handles = [Patch(color=colour) for colour in (*colours, _NOTHING)]
    figure.legend(handles, [*map(_legible, names), "no valid stream"], loc="outside lower center", ncols=4)
    return figure


def confusion_figure(counts: Mapping[tuple[str, str], int], title: str) -> Figure:
    """The words that take part in the most errors. An empty word stands for a deletion or an insertion."""
    involved: Counter[str] = Counter()
    for pair, count in counts.items():
        involved.update(dict.fromkeys(filter(None, pair), count))
    words = [*sorted(word for word, _ in involved.most_common(_MOST_WORDS)), ""]
    matrix = np.array([[counts.get((said, heard), 0) for heard in words] for said in words])
    side = 2.4 + 0.17 * len(words)
    figure = Figure(figsize=(side + 0.8, side))
    axes = figure.subplots()
    image = axes.imshow(matrix, "Blues", norm=PowerNorm(0.5, 0, max(matrix.max(), 1)))
    for row, column in zip(*matrix.nonzero(), strict=True):
        colour = "white" if matrix[row, column] > matrix.max() / 3 else "black"
        axes.text(column, row, str(matrix[row, column]), color=colour, fontsize=6, ha="center", va="center")
    names = [_legible(word, 16) for word in words[:-1]]
    axes.set_xticks(range(len(words)), [*names, "(deleted)"], rotation=90)
    axes.set_yticks(range(len(words)), [*names, "(inserted)"])
    axes.set(xlabel="recognised", ylabel="said", title=_legible(title, 60))
    figure.colorbar(image, shrink=0.7, label="errors", ticks=MaxNLocator(5, integer=True))
    return figure


def sweep_figure(rates: Mapping[str, float], clips: str) -> Figure:
    """The first jobs' error rates on the dev or test `clips`."""
    names, wers = list(rates)[:_MOST_JOBS], list(rates.values())[:_MOST_JOBS]
    figure = Figure(figsize=(6.6, 0.9 + 0.3 * len(names)))
    axes = figure.subplots()
    bars = axes.barh(range(len(names)), [100 * wer for wer in wers], color=_COLOURS[0])
    axes.bar_label(bars, fmt="%.1f", padding=3)
    axes.set_yticks(range(len(names)), [_legible(name, 50) for name in names])
    axes.set(
        xlabel=f"word error rate on the {clips} clips (%)",
        xlim=(0, max(115 * max(wers), 1)),
        ylim=(len(names) - 0.5, -0.5),
    )
    return figure


def _mark_losses(axes: Axes, by_condition: Sequence[ConditionResult]) -> None:
    """Where the face is lost the sound carries on alone, which can make worse damage look milder."""
    shares = [{name: count / max(result.frames, 1) for name, count in result.valid.items()} for result in by_condition]
    for x, own in enumerate(shares):
        lost = [
            f"{_legible(name, 10)}\n{share:.0%}"
            for name, share in own.items()
            if share < _LOST * shares[0].get(name, 0)
        ]
        if lost:
            place = axes.get_xaxis_transform()
            axes.text(x, 1.02, "\n".join([*lost, "valid"]), transform=place, ha="center", fontsize=6.5, color="#595959")


def _error_axis(axes: Axes, top: float) -> None:
    """On a square-root scale, which shows both the gap from 1% to 2% and that from 40% to 80%."""
    axes.set_yscale("function", functions=(lambda y: np.sign(y) * np.abs(y) ** 0.5, lambda y: y * np.abs(y)))
    axes.set_yticks(_TICKS, [str(tick) for tick in _TICKS])
    axes.set(ylabel="word error rate (%, square-root scale)", ylim=(0, top * 1.05))
    axes.grid(axis="y", color="#e4e4e4", linewidth=0.6)
    axes.set_axisbelow(True)


def _combination_colours(names: Sequence[str], methods: Sequence[str]) -> list[str]:
    """A stream alone has the colour that it has among the methods."""
    own = {name: colour for name, colour in zip(methods, _COLOURS, strict=False) if name in names}
    others = cycle([colour for colour in _COLOURS if colour not in own.values()] or _COLOURS)
    return [own.get(name) or next(others) for name in names]


def _tick(result: ConditionResult) -> str:
    if result.level is None:
        return _legible(result.name)
    return f"{result.level:g}" + (f"\n[{np.mean(result.kbps):.0f}]" if result.kbps else "")


def _legible(text: str, width: int = 32) -> str:
    """Short enough to leave room for the plot. Before version 3.10, a legend drops a label that starts with `_`."""
    text = " ".join(text.split())
    return " " * text.startswith("_") + (text if len(text) <= width else text[: width - 1] + "…")
