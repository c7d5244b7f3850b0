"""Draws the augmentations of each copy of a training clip. None of them needs a noise recording."""

import math
import random
from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle, islice
from typing import Literal, NamedTuple

from torch import nn

from avsr_torch.augment import Babble, Blotches, Blur, Bursts, ColouredNoise, Echo, PadSilence, WhiteNoise
from avsr_torch.data.media import Recording
from avsr_torch.training.data.corpus import Corpus
from avsr_torch.training.data.examples import Example

_VIDEO_SHARE = 0.2  # of the copies, which get a video augmentation
_MAX_VIDEO_COPIES = 120  # the mouth has to be tracked again in each
_CLEAN_SHARE = 0.25
_EMPTY_SHARE = 0.05
_MILD_SHARES, _GENTLE_MILD_SHARES = (0.04, 0.06), (0.15, 0.27)  # of copies with only room tone, and with echo too
_MAX_COPIES_PER_CLIP = 20
_BABBLE_CLIPS = 32  # at most this many different clips are used for babble
_SNRS, _ROOM_TONE_SNRS, _MASKING_SNR = (-25, 25), (22, 55), -60.0  # dB
_SIGMAS = (0.005, 0.035)  # as shares of the picture's height
# Frames of added silence. Levels are normalised by the next second of sound, so noise more than a second before the
# speech looks as loud as speech. The long pauses give examples of that.
_PAUSE, _LONG_PAUSE = (0, 25), (110, 190)
_LONG_PAUSE_SHARE = 0.12


class AugmentedExample(NamedTuple):
    """An example that is "original", "faint" (with only room tone), "noisy", or "empty" (noise masks all speech)."""

    example: Example
    kind: Literal["original", "faint", "noisy", "empty"]
    lead: int = 0  # frames of silence added before it


def extracted(copies: Sequence[AugmentedExample], corpus: Corpus, title: str) -> list[AugmentedExample]:
    """Extracts the copies' features into the cache, and leaves out those that can't be read."""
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

    With `pauses`, they are padded with silence, and a few are only noise. If `gentle`, more get only room tone or echo.
    """
    draw, copies = random.Random(seed), []
    faint, echoing = _GENTLE_MILD_SHARES if gentle else _MILD_SHARES
    for example, speech in zip(examples, spoken, strict=True):
        for _ in range(count):
            before = draw.randint(*(_LONG_PAUSE if draw.random() < _LONG_PAUSE_SHARE else _PAUSE)) if pauses else 0
            after = draw.randint(*_PAUSE) if pauses else 0
            # A corruption's SNR is over the whole clip, and `snrs` are over the speech alone.
            snr_offset = 10 * math.log10(max(speech, 1) / (before + example.length + after))
            effects: list[nn.Module] = [PadSilence(before, after)]
            copy = AugmentedExample(example, "noisy", before)
            if (chance := draw.random()) < _EMPTY_SHARE and pauses:
                effects, copy = [*effects, _masking_noise(draw)], AugmentedExample(example, "empty")
            else:
                if chance < _EMPTY_SHARE + faint:
                    copy = copy._replace(kind="faint")
                elif chance < _EMPTY_SHARE + faint + echoing:
                    effects.append(_echo(draw))
                else:
                    effects += _audio_effects(draw, examples, [snr + snr_offset for snr in snrs])
                effects.append(ColouredNoise(round(draw.uniform(*_ROOM_TONE_SNRS) + snr_offset, 1), 0.0))
            copies.append(copy._replace(example=replace(example, corruptions=(*example.corruptions, *effects))))
    return copies


def held_out_copies(examples: Sequence[Example], count: int, medium: str, seed: int) -> list[AugmentedExample]:
    """The `examples`, and at most `count` copies with `medium` augmented, of which a few are only noise."""
    draw, copies = random.Random(seed), [AugmentedExample(example, "original") for example in examples]
    for example in augmented_copies(examples, min(count, _MAX_COPIES_PER_CLIP * len(examples)), {medium}, seed):
        if example.corruptions:
            copies.append(AugmentedExample(example, "noisy"))
        elif medium == "audio":  # half keep their words, which the lips still show
            masked = replace(example, corruptions=(_masking_noise(draw),))
            copies.append(AugmentedExample(masked, "empty" if draw.random() < 0.5 else "noisy"))
    return copies


def augmented_copies(examples: Sequence[Example], count: int, media: set[str], seed: int) -> list[Example]:
    """`count` copies of `examples` in turn, a few of them left clean. The copies of one clip are neighbours."""
    draw = random.Random(seed)
    video_copies = min(round(_VIDEO_SHARE * count), _MAX_VIDEO_COPIES) if "video" in media else 0
    copies = []
    for number, index in enumerate(islice(cycle(range(len(examples))), count)):
        effects: list[nn.Module] = []
        if number < video_copies and (recording := Recording(examples[index].utterance.clip)).has_video:
            effects += _video_effects(draw, next(recording.frames()).size[0])
        if "audio" in media and draw.random() > (1 - _CLEAN_SHARE if effects else _CLEAN_SHARE):
            effects += _audio_effects(draw, examples, _SNRS)
        copies.append((index, replace(examples[index], corruptions=tuple(effects))))
    return [copy for _, copy in sorted(copies, key=lambda pair: pair[0])]


def _video_effects(draw: random.Random, height: int) -> list[nn.Module]:
    blur = Blur(round(draw.uniform(*_SIGMAS) * height, 2))
    blotches = Blotches(round(draw.uniform(0.02, 0.08), 3), round(draw.uniform(3, 15), 1))
    kinds: list[list[nn.Module]] = [[blur], [blur], [blotches], [blur, blotches]]
    return draw.choice(kinds)


def _echo(draw: random.Random) -> nn.Module:
    return Echo(round(draw.uniform(0.2, 0.9), 2))


def _masking_noise(draw: random.Random) -> nn.Module:
    coloured = ColouredNoise(_MASKING_SNR, round(draw.uniform(0, 6), 1))
    return draw.choice([WhiteNoise(_MASKING_SNR), coloured, coloured, coloured])


def _audio_effects(draw: random.Random, examples: Sequence[Example], snrs: Sequence[float]) -> list[nn.Module]:
    snr = round(draw.uniform(*snrs), 1)
    voices = [
        example.utterance.clip
        for example in draw.choices(examples[:: len(examples) // _BABBLE_CLIPS + 1], k=draw.randint(1, 3))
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
