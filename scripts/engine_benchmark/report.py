"""The results as Markdown tables and as a plot."""

import re
from itertools import groupby
from statistics import geometric_mean

import torch

_TITLES = {
    "chains": "Chains",
    "dense": "Dense graphs",
    "training": "Training",
    "shapes": "Other shapes",
    "loops": "Word loops",
}


def progress(row):
    peers = "".join(f", {name} {_time(result)}" for name, result in row.peers.items())
    return f"{row.name}, {row.task}: {_time(row.ours)} ms{peers}" + (f": {row.ratio:.1f}x" if row.peers else "")


def markdown(rows, device):
    machine = torch.cuda.get_device_name(device) if device.type == "cuda" else f"{torch.get_num_threads()} threads"
    parts = [f"Measured with torch {torch.__version__} on {machine}.", *_means(rows)]
    for group, title in _TITLES.items():
        if members := [row for row in rows if row.group == group]:
            parts += [f"### {title}", _table(members)]
    return "\n\n".join(parts)


def write(rows, device, page):
    """Replace what lies between the page's two marks for this kind of device, and the plot beside the page."""
    picture = page.with_name(f"{page.stem}-{device.type}.svg")
    mark = f"<!-- {device.type} results -->"
    results = f"{mark}\n![Speed over the fastest peer]({picture.name})\n\n{markdown(rows, device)}\n{mark}"
    text, found = re.subn(f"{mark}.*{mark}", lambda _: results, page.read_text("utf-8"), flags=re.DOTALL)
    page.write_text(text if found else f"{text}\n{results}\n", "utf-8")
    _plot([row for row in rows if row.peers], picture)


def _time(result):
    digits = f"{result.milliseconds:,.0f}" if result.milliseconds >= 100 else f"{result.milliseconds:#.3g}"
    return digits if result.agrees else f"{digits} †"


def _means(rows):
    for groups, what in (["chains"], "the chains"), (["chains", "dense"], "the chains and the dense graphs"):
        if ratios := [row.ratio for row in rows if row.group in groups and row.peers]:
            mean, least = geometric_mean(ratios), min(ratios)
            yield f"Over {what} ({len(ratios)} cells) the geometric mean is **{mean:.1f}x** and the least {least:.1f}x."


def _table(rows):
    peers = list(dict.fromkeys(name for row in rows for name in row.peers))
    header = ["Workload", "B x T x S", "Task", "avsr-torch, ms", *peers, *["Ratio"] * bool(peers), "Peak MB"]
    lines = [header, ["---"] * 3 + ["---:"] * (len(header) - 3)]
    for _, members in groupby(rows, lambda row: row.name):
        for number, row in enumerate(members):
            cells = [*(("", "") if number else (row.name, row.size)), row.task, _time(row.ours)]
            cells += [_time(row.peers[name]) if name in row.peers else "" for name in peers]
            cells += [f"**{row.ratio:.1f}x**" if row.peers else ""] * bool(peers)
            theirs = f" ({row.peers[row.fastest_peer].megabytes:.1f})" if row.peers else ""
            lines.append([*cells, f"{row.ours.megabytes:.1f}{theirs}"])
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _plot(rows, path):
    import matplotlib
    from matplotlib.figure import Figure

    names = list(dict.fromkeys(row.name for row in rows))
    figure = Figure(figsize=(7.5, 1.2 + 0.24 * len(names)), layout="constrained")
    axes = figure.subplots()
    series = {"likelihood": "o", "posteriors": "s", "Viterbi": "^", "training": "D"}
    for label, marker in series.items():
        members = [row for row in rows if label in (row.task, row.group)]
        axes.plot([row.ratio for row in members], [names.index(row.name) for row in members], marker, label=label)
    axes.axvline(1, color="black", linewidth=1)
    axes.set(xscale="log", xlabel="times as fast as the fastest peer", ylim=(len(names) - 0.5, -0.5))
    axes.set_yticks(range(len(names)), names)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.grid(alpha=0.3)
    figure.legend(loc="outside upper center", ncols=len(series), frameon=False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "fixed"}):
        figure.savefig(path, metadata={"Date": None})
