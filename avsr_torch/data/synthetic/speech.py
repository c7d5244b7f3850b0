"""A toy speaker: phones become smooth articulation, which drives both a formant synthesiser and a mouth."""

import math
import random
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

RATE = 16_000
_HOP = 80  # samples in one step of the articulation
_WINDOW = 256
STEPS_PER_SECOND = RATE // _HOP


class Phone(NamedTuple):
    """What the voice and the lips aim for. Frequencies are in Hz, and the rest on a scale of about 0 to 1."""

    seconds: float
    voice: float
    f1: float
    f2: float
    f3: float
    hiss: float
    hiss_centre: float
    opening: float
    width: float
    teeth: float


_PHONES = {
    "_": Phone(0.05, 0.0, 500, 1500, 2500, 0.0, 3000, 0.08, 0.5, 0.0),
    "ah": Phone(0.13, 1.0, 750, 1200, 2500, 0.0, 3000, 1.00, 0.6, 0.4),
    "eh": Phone(0.11, 1.0, 530, 1850, 2500, 0.0, 3000, 0.65, 0.8, 0.6),
    "ih": Phone(0.12, 0.9, 400, 2000, 2600, 0.0, 3000, 0.45, 0.7, 0.7),
    "ee": Phone(0.09, 0.8, 280, 2300, 3000, 0.0, 3000, 0.30, 1.0, 1.0),
    "oh": Phone(0.13, 1.0, 520, 900, 2400, 0.0, 3000, 0.70, 0.2, 0.0),
    "oo": Phone(0.09, 0.8, 310, 850, 2250, 0.0, 3000, 0.30, 0.0, 0.0),
    "m": Phone(0.10, 0.4, 250, 1000, 2200, 0.0, 3000, 0.00, 0.6, 0.0),
    "b": Phone(0.07, 0.1, 200, 800, 2100, 0.1, 900, 0.00, 0.6, 0.0),
    "p": Phone(0.08, 0.0, 400, 900, 2100, 0.3, 1100, 0.00, 0.6, 0.0),
    "n": Phone(0.09, 0.4, 260, 1600, 2700, 0.0, 3000, 0.30, 0.6, 0.7),
    "k": Phone(0.07, 0.0, 350, 2100, 2600, 0.4, 2000, 0.40, 0.7, 0.4),
    "f": Phone(0.10, 0.0, 350, 1100, 2200, 0.2, 4500, 0.12, 0.7, 1.0),
    "s": Phone(0.11, 0.0, 320, 1600, 2700, 0.6, 6000, 0.22, 0.8, 1.0),
    "z": Phone(0.08, 0.2, 280, 1600, 2700, 0.4, 6000, 0.22, 0.8, 1.0),
    "sh": Phone(0.12, 0.0, 320, 1900, 2600, 0.7, 3000, 0.40, 0.3, 1.0),
}

# On the lips, "bake" and "make" differ only in how long they stay closed.
PRONUNCIATIONS = {
    "bake": "b eh ee k",
    "make": "m eh ee k",
    "show": "sh oh oo",
    "beef": "b ee ee f",
    "fish": "f ih sh",
    "pies": "p ah ee z",
    "soup": "s oo oo p",
    "now": "n ah oo",
    "soon": "s oo oo n",
}


def articulate(words: Sequence[str], rng: random.Random) -> dict[str, np.ndarray]:
    """Each field of `Phone` as a curve over time, at `STEPS_PER_SECOND`, with silence before and after."""
    speed, tract, effort = rng.uniform(0.85, 1.15), rng.uniform(0.94, 1.06), rng.uniform(0.85, 1.1)
    names = ["_"] * rng.randint(4, 6)
    for word in words:
        names += PRONUNCIATIONS[word].split() + ["_"] * rng.randint(0, 1)
    names += ["_"] * rng.randint(4, 6)
    phones = [_PHONES[name] for name in names]
    steps = [round(phone.seconds / speed * rng.uniform(0.85, 1.15) * STEPS_PER_SECOND) for phone in phones]
    curves = {}
    for field, targets in zip(Phone._fields, zip(*phones, strict=True), strict=True):
        scale = {"f1": tract, "f2": tract, "f3": tract, "opening": effort}.get(field, 1.0)
        varied = [target * scale * rng.gauss(1, 0.03) for target in targets]
        # Loudness changes at once, while the tongue and the lips glide.
        curves[field] = _smoothed(np.repeat(varied, steps), radius=2 if field in ("voice", "hiss") else 7)
    return curves


def synthesise(curves: dict[str, np.ndarray], rng: random.Random) -> torch.Tensor:
    """Sound [N] at `RATE`: a buzz shaped by three formants, a band of hiss, and faint room tone."""
    generator = torch.Generator().manual_seed(rng.getrandbits(63))
    at = {field: torch.from_numpy(curve).float() for field, curve in curves.items()}
    length = (len(at["voice"]) - 1) * _HOP
    time = torch.arange(length) / RATE
    pitch = rng.uniform(100, 150) * (1.1 - 0.12 * time + 0.04 * torch.sin(2 * math.pi * rng.uniform(1, 3) * time))
    buzz = torch.cumsum(pitch / RATE, 0) % 1 - 0.5
    noise, room = torch.randn(2, length, generator=generator)

    window = torch.hann_window(_WINDOW)
    spectra = torch.stft(torch.stack([buzz, noise]), _WINDOW, _HOP, window=window, return_complex=True)
    hertz = torch.linspace(0, RATE / 2, _WINDOW // 2 + 1)[:, None]
    formants = sum(gain / (1 + ((hertz - at[name]) / 90) ** 2) for name, gain in (("f1", 1), ("f2", 2), ("f3", 2)))
    band = torch.exp(-(((hertz - at["hiss_centre"]) / (0.3 * at["hiss_centre"])) ** 2))
    shaped = spectra[0] * at["voice"] * (formants + 0.03) + spectra[1] * at["hiss"] * band * 0.15
    speech = torch.istft(shaped, _WINDOW, _HOP, window=window, length=length)
    return (speech / speech.abs().max() + 0.002 * room) * rng.uniform(0.3, 0.6)


def _smoothed(curve: np.ndarray, radius: int) -> np.ndarray:
    kernel = np.hanning(2 * radius + 1)
    return np.convolve(np.pad(curve, radius, mode="edge"), kernel / kernel.sum(), mode="valid")
