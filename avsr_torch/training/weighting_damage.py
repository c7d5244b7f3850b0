"""The damage that the stream weights are trained under. It is drawn at random, and never uses a noise recording."""

import random
from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle, islice

import torch
from torch import Tensor, nn

from avsr_torch.data.corruption import Blur, Bursts, WhiteNoise
from avsr_torch.data.media import Recording
from avsr_torch.training.corpus import Example

_BLURRED, _MOST_BLURRED = 0.2, 120  # share and number of the copies; each has to be tracked anew
_CLEAN = 0.15
_SIGMAS = (0.008, 0.05)  # as shares of the picture's height


class ColouredNoise(nn.Module):
    """Gaussian noise at `snr` dB, with a random smooth spectrum and a level that wanders by about `wander` dB."""

    stream = "audio"

    def __init__(self, snr: float, wander: float) -> None:
        super().__init__()
        self.snr, self.wander = snr, wander

    def forward(self, sound: Tensor, rate: int, generator: torch.Generator) -> Tensor:
        def curve(knots: int, length: int) -> Tensor:
            points = torch.randn(1, 1, knots, generator=generator)
            return nn.functional.interpolate(points, length, mode="linear", align_corners=True)[0, 0]

        spectrum = torch.fft.rfft(torch.randn(len(sound), generator=generator))
        octaves = (1 + torch.fft.rfftfreq(len(sound), 1 / rate) / 200).log2()
        decibels = 5 * curve(12, len(spectrum)) - 12 * torch.rand((), generator=generator) * octaves
        noise = torch.fft.irfft(spectrum * 10 ** (decibels / 20), len(sound))
        noise = noise * 10 ** (self.wander * curve(2 + 6 * len(sound) // rate, len(sound)) / 20)
        return sound + noise * (sound.norm() / noise.norm() * 10 ** (-self.snr / 20))


def damaged_copies(examples: Sequence[Example], count: int, media: set[str], seed: int) -> list[Example]:
    """`count` copies of `examples` in turn, a few of them undamaged. The copies of one clip are neighbours."""
    draw = random.Random(seed)
    blurred = min(round(_BLURRED * count), _MOST_BLURRED) if "video" in media else 0
    copies = []
    for number, index in enumerate(islice(cycle(range(len(examples))), count)):
        damage: list[nn.Module] = []
        if number < blurred and (recording := Recording(examples[index].utterance.clip)).has_video:
            damage.append(Blur(round(draw.uniform(*_SIGMAS) * next(recording.frames()).size[0], 2)))
        if "audio" in media and draw.random() > (1 - _CLEAN if damage else _CLEAN):
            damage.append(_noise(draw))
        copies.append((index, replace(examples[index], corruptions=tuple(damage))))
    return [copy for _, copy in sorted(copies, key=lambda pair: pair[0])]


def _noise(draw: random.Random) -> nn.Module:
    snr, kind = round(draw.uniform(-15, 30), 1), draw.random()
    if kind < 0.3:
        return WhiteNoise(snr)
    if kind < 0.5:
        return Bursts(snr / 2 - 5, round(draw.uniform(0.4, 2), 2))
    return ColouredNoise(snr, round(draw.uniform(0, 5), 1))
