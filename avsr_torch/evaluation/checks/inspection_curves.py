"""The lip measurements under the spectrogram."""

from pathlib import Path

import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor

from avsr_torch.evaluation.checks.inspection import Inspection
from avsr_torch.features.lips import LipGeometry

_PLOTS = {"width, px": ("w",), "heights, px": ("h1", "h2", "h3", "h4"), "areas, px²": ("area", "teeth")}
_WINDOW, _MOST_COLUMNS, _RANGE = 512, 2000, 70  # samples, of the spectrogram, decibels


def write_curves(path: Path, seen: Inspection, sound: Tensor | None, rate: int) -> None:
    """Plots whichever of the two the recording has, on one time axis. Frames with no face are gaps."""
    plots = _PLOTS if len(seen.times) > 1 else {}
    count = len(plots) + (sound is not None)
    figure = Figure(figsize=(12, 0.6 + 2 * count), layout="constrained")
    rows = list(figure.subplots(count, sharex=True, squeeze=False)[:, 0])
    rows[-1].set_xlabel("seconds")
    if sound is not None:
        _spectrogram(rows.pop(0), sound, rate)
    curves = dict(zip(LipGeometry.names, seen.geometry.where(seen.valid[:, None], torch.nan).T, strict=True))
    for axes, (label, names) in zip(rows, plots.items(), strict=True):
        for name in names:
            axes.plot(seen.times.numpy(), curves[name].numpy(), label=name)
        axes.set_ylabel(label)
        axes.legend(loc="upper right", ncols=len(names))
    figure.savefig(path)


def _spectrogram(axes: Axes, sound: Tensor, rate: int) -> None:
    hop = max(_WINDOW // 8, len(sound) // _MOST_COLUMNS)
    spectrum = torch.stft(
        sound, _WINDOW, hop, window=torch.hann_window(_WINDOW), pad_mode="constant", return_complex=True
    )
    level = 20 * spectrum.abs().clamp(min=1e-6).log10()
    top = max(level.max().item(), _RANGE - 120)  # Silence is black.
    extent = (0, len(sound) / rate, 0, rate / 2000)
    axes.imshow(level.numpy(), "magma", aspect="auto", origin="lower", extent=extent, vmin=top - _RANGE, vmax=top)
    axes.set_ylabel("kHz")
