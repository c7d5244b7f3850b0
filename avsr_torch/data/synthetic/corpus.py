"""The demo's corpus: drawn talking faces with synthesised sound, written as ordinary media files."""

import random
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import torch

from avsr_torch.data.media import Frames, write_media
from avsr_torch.data.synthetic.face import draw_frames
from avsr_torch.data.synthetic.speech import RATE, STEPS_PER_SECOND, articulate, synthesise
from avsr_torch.errors import InputError

_FPS = 25
_VERBS, _FOODS, _TIMES = ("bake", "make", "show"), ("beef", "fish", "pies", "soup"), ("now", "soon")
_GRAMMAR = f"""#JSGF V1.0;
grammar synthetic;

public <order> = <verb> <food> [<time>];

<verb> = {" | ".join(_VERBS)};
<food> = {" | ".join(_FOODS)};
<time> = {" | ".join(_TIMES)};
"""
_NOTE = """This corpus is synthetic. A program drew the faces and synthesised the sound: no person was recorded.
It shows that training and recognition run. Error rates on it say nothing about real speech.
"""


def write_corpus(
    directory: str | Path, seed: int = 0, train: int = 60, dev: int = 12, test: int = 24
) -> tuple[Path, Path, Path, Path]:
    """Write that many clips of about 1.5 s, and return the train, dev and test manifests and the grammar.

    A clip depends only on the seed, its split and its number. The first four of a split hold every word.
    `FACE` says where the face is when a clip begins, as (x, y) in fractions of the picture.
    """
    directory = Path(directory)
    try:
        directory.mkdir(parents=True, exist_ok=True)
        (directory / "SYNTHETIC.txt").write_text(_NOTE)
        (grammar := directory / "synthetic.jsgf").write_text(_GRAMMAR)
        return (
            _write_split(directory, "train", train, seed),
            _write_split(directory, "dev", dev, seed),
            _write_split(directory, "test", test, seed),
            grammar,
        )
    except OSError as error:
        raise InputError(f"{directory}: can't write the corpus: {error.strerror}") from None


def _write_split(directory: Path, split: str, count: int, seed: int) -> Path:
    rng = random.Random(f"{seed} {split}")
    slots = [_shuffled_cycle(words, rng) for words in (_VERBS, _FOODS, (*_TIMES, ""))]
    (directory / split).mkdir(exist_ok=True)
    rows = ["path,text,speaker"]
    for number, drawn in enumerate(islice(zip(*slots, strict=True), count)):
        name, words = f"{split}/synthetic_{number:03}.mkv", [word for word in drawn if word]
        _write_clip(directory / name, words, rng)
        rows.append(f"{name},{' '.join(words)},synthetic")
    (manifest := directory / f"synthetic_{split}.csv").write_text("\n".join(rows) + "\n")
    return manifest


def _shuffled_cycle(words: Sequence[str], rng: random.Random) -> Iterator[str]:
    """The words in one shuffled round after another, so that each is used equally often."""
    while True:
        yield from rng.sample(words, len(words))


def _write_clip(path: Path, words: Sequence[str], rng: random.Random) -> None:
    curves = articulate(words, rng)
    opening, width, teeth = (
        torch.from_numpy(curves[field][: -1 : STEPS_PER_SECOND // _FPS]).float()
        for field in ("opening", "width", "teeth")
    )
    times = torch.arange(len(opening)) / _FPS
    frames = Frames(draw_frames(times, opening, width, teeth, rng), times)
    write_media(path, [frames], _FPS, synthesise(curves, rng), RATE)
