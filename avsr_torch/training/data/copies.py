"""Damaged copies of clips to train on. The damage is drawn at random, and needs no noise recording."""

import math
import random
from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle, islice
from typing import Literal, NamedTuple

from torch import nn

from avsr_torch.augment import Babble, Blotches, Blur, Bursts, ColouredNoise, Echo, Surround, WhiteNoise
from avsr_torch.data.media import Recording
from avsr_torch.training.data.corpus import Corpus
from avsr_torch.training.data.examples import Example

_BLURRED, _MOST_BLURRED = 0.2, 120  # share and number of the copies; each has to be tracked anew
_CLEAN = 0.25
_VOICES = 32  # clips that babble is made of
_SNRS = (-25, 25)
_SIGMAS = (0.005, 0.035)  # as shares of the picture's height
_EMPTY, _MILD, _GENTLY_MILD = 0.05, (0.04, 0.06), (0.15, 0.27)  # shares of the copies; mild is room tone, and echo
_ROOM_TONE, _DROWNED = (22, 55), -60.0  # dB of SNR
# Frames. Levels are measured against the next second, so what comes earlier before the speech seems as loud as it.
_PAUSE, _LONG_PAUSE, _LONG_PAUSED = (0, 25), (110, 190), 0.12
_MOST_OF_A_CLIP = 20


class AugmentedExample(NamedTuple):
    """An example as it is, under "faint" or "noisy" damage, or "empty": with its speech wholly drowned in noise."""

    example: Example
    kind: Literal["original", "faint", "noisy", "empty"]
    lead: int = 0  # frames that were put before it


def extracted(copies: Sequence[AugmentedExample], corpus: Corpus, title: str) -> list[AugmentedExample]:
    """Those that can be read, with their features in the cache."""
    examples = corpus.extract([copy.example for copy in copies], title)
    return [copy._replace(example=each) for copy, each in zip(copies, examples, strict=True) if not each.error]


def noisy_copies(
    examples: Sequence[Example],
    spoken: Sequence[int],
    count: int,
    snrs: Sequence[float],
    pauses: bool,
    gentle: bool,
    seed: int,
) -> list[AugmentedExample]:
    """`count` copies of each of `examples`, whose `spoken` frames of speech have an SNR in the range `snrs`.

    With `pauses`, they have more room around them, and a few are nothing but noise. If `gentle`, many are mild.
    """
    draw, copies = random.Random(seed), []
    faint, echoing = _GENTLY_MILD if gentle else _MILD
    for example, speech in zip(examples, spoken, strict=True):
        for _ in range(count):
            before = draw.randint(*(_LONG_PAUSE if draw.random() < _LONG_PAUSED else _PAUSE)) if pauses else 0
            after = draw.randint(*_PAUSE) if pauses else 0
            diluted = 10 * math.log10(max(speech, 1) / (before + example.length + after))
            damage: list[nn.Module] = [Surround(before, after)]
            copy = AugmentedExample(example, "noisy", before)
            if (chance := draw.random()) < _EMPTY and pauses:
                damage, copy = [*damage, _drowning(draw)], AugmentedExample(example, "empty")
            else:
                if chance < _EMPTY + faint:
                    copy = copy._replace(kind="faint")
                elif chance < _EMPTY + faint + echoing:
                    damage.append(_echo(draw))
                else:
                    damage += _sound_damage(draw, examples, [snr + diluted for snr in snrs])
                damage.append(ColouredNoise(round(draw.uniform(*_ROOM_TONE) + diluted, 1), 0.0))
            copies.append(copy._replace(example=replace(example, corruptions=(*example.corruptions, *damage))))
    return copies


def held_out_copies(examples: Sequence[Example], count: int, medium: str, seed: int) -> list[AugmentedExample]:
    """The `examples`, and at most `count` copies with damage to `medium`, of which a few are nothing but noise."""
    draw, copies = random.Random(seed), [AugmentedExample(example, "original") for example in examples]
    for example in damaged_copies(examples, min(count, _MOST_OF_A_CLIP * len(examples)), {medium}, seed):
        if example.corruptions:
            copies.append(AugmentedExample(example, "noisy"))
        elif medium == "audio":  # as "noisy", the words may still be seen
            drowned = replace(example, corruptions=(_drowning(draw),))
            copies.append(AugmentedExample(drowned, "empty" if draw.random() < 0.5 else "noisy"))
    return copies


def damaged_copies(examples: Sequence[Example], count: int, media: set[str], seed: int) -> list[Example]:
    """`count` copies of `examples` in turn, a few of them undamaged. The copies of one clip are neighbours."""
    draw = random.Random(seed)
    blurred = min(round(_BLURRED * count), _MOST_BLURRED) if "video" in media else 0
    copies = []
    for number, index in enumerate(islice(cycle(range(len(examples))), count)):
        damage: list[nn.Module] = []
        if number < blurred and (recording := Recording(examples[index].utterance.clip)).has_video:
            damage += _picture_damage(draw, next(recording.frames()).size[0])
        if "audio" in media and draw.random() > (1 - _CLEAN if damage else _CLEAN):
            damage += _sound_damage(draw, examples, _SNRS)
        copies.append((index, replace(examples[index], corruptions=tuple(damage))))
    return [copy for _, copy in sorted(copies, key=lambda pair: pair[0])]


def _picture_damage(draw: random.Random, height: int) -> list[nn.Module]:
    blur = Blur(round(draw.uniform(*_SIGMAS) * height, 2))
    blotches = Blotches(round(draw.uniform(0.02, 0.08), 3), round(draw.uniform(3, 15), 1))
    kinds: list[list[nn.Module]] = [[blur], [blur], [blotches], [blur, blotches]]
    return draw.choice(kinds)


def _echo(draw: random.Random) -> nn.Module:
    return Echo(round(draw.uniform(0.2, 0.9), 2))


def _drowning(draw: random.Random) -> nn.Module:
    coloured = ColouredNoise(_DROWNED, round(draw.uniform(0, 6), 1))
    return draw.choice([WhiteNoise(_DROWNED), coloured, coloured, coloured])


def _sound_damage(draw: random.Random, examples: Sequence[Example], snrs: Sequence[float]) -> list[nn.Module]:
    snr = round(draw.uniform(*snrs), 1)
    voices = [
        example.utterance.clip
        for example in draw.choices(examples[:: len(examples) // _VOICES + 1], k=draw.randint(1, 3))
    ]
    coloured, echo = ColouredNoise(snr, round(draw.uniform(0, 5), 1)), _echo(draw)
    kinds: list[list[nn.Module]] = [
        [WhiteNoise(snr)],
        [Bursts(snr / 2 - 5, round(draw.uniform(0.4, 2), 2))],
        [coloured],
        [Babble(voices, snr / 1.5)],
        [Babble(voices, snr / 1.5), echo],
        [echo, coloured],
    ]
    return draw.choice(kinds)
