"""The GRID audio-visual sentence corpus, in the layout of its Zenodo record."""

import hashlib
import logging
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from avsr_torch.data.corpora.files import read_text
from avsr_torch.data.corpora.utterance import Utterance
from avsr_torch.data.media import Clip
from avsr_torch.errors import InputError
from avsr_torch.language.text import split_words

log = logging.getLogger(__name__)

_SPLIT_ENDS = (35 / 45, 38 / 45)  # where each speaker's training and dev clips end
_TICKS = 25_000  # of an alignment's clock, in a second
_MAX_ALIGNMENT_BYTES = 10_000_000
_TIME = re.compile(r"[0-9]{1,15}")
_PAUSES = ("sil", "sp")
_VIDEO_SUFFIXES = (".mpg", ".mkv")  # where a clip is there twice, the original comes first
_DIGITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")

# The six slots of a sentence. Each word is listed under the character that stands for it in a clip's name.
_SLOTS = {
    "command": {word[0]: word for word in ("bin", "lay", "place", "set")},
    "colour": {word[0]: word for word in ("blue", "green", "red", "white")},
    "preposition": {word[0]: word for word in ("at", "by", "in", "with")},
    "letter": {letter: letter for letter in "abcdefghijklmnopqrstuvxyz"},  # no w
    "digit": dict(zip("z123456789", _DIGITS, strict=True)),
    "adverb": {word[0]: word for word in ("again", "now", "please", "soon")},
}

GRID_GRAMMAR = "".join(
    [
        "#JSGF V1.0;\ngrammar grid;\n",
        f"public <sentence> = {' '.join(f'<{slot}>' for slot in _SLOTS)};\n",
        *(f"<{slot}> = {' | '.join(words.values())};\n" for slot, words in _SLOTS.items()),
    ]
)
"""The corpus's 64,000 sentences, in JSGF."""


class _Word(NamedTuple):
    text: str
    start: float
    end: float
    origin: str


def read_grid(root: str | Path, speakers: Iterable[int | str] | None = None) -> list[Utterance]:
    """The videos in `root/s<N>/`, by speaker and name, with their own sound.

    The words come from `root/alignments/`, or else from the clip's name.

    Args:
        speakers: such as `[1, 2]` or `["s1", "s2"]`. None takes all that are there.
    """
    root = Path(root).expanduser().absolute()
    found = [folder.name for folder in root.glob("s*/") if re.fullmatch(r"s[0-9]+", folder.name)]
    found.sort(key=lambda name: int(name[1:]))
    if not found:
        raise InputError(f"{root}: holds no GRID speaker's folder, such as s1; `avsr download grid` fetches them")
    wanted = found if speakers is None else [f"s{str(speaker).removeprefix('s')}" for speaker in speakers]
    if not wanted or not set(wanted) <= set(found):
        raise InputError(f"{root}: holds the speakers {found}, but {wanted} were asked for")
    alignments = _Alignments(root / "alignments")
    utterances = []
    for speaker in (name for name in found if name in wanted):
        videos = {path.stem: path for suffix in reversed(_VIDEO_SUFFIXES) for path in _files(root / speaker, suffix)}
        if not videos:
            raise InputError(f"{root / speaker}: holds no {' or '.join(_VIDEO_SUFFIXES)} video")
        for _, path in sorted(videos.items()):
            words = [word.text for word in alignments.words(path)] or _words_of_name(path)
            utterances.append(Utterance(Clip(path), " ".join(words), speaker, str(path)))
    return utterances


def split_grid(utterances: Iterable[Utterance]) -> dict[str, list[Utterance]]:
    """Train, dev and test, from each speaker's clips in the order of their names' SHA-256.

    No seed or choice of speakers moves a clip to another part.
    """
    by_speaker = defaultdict(list)
    for each in sorted(utterances, key=lambda each: hashlib.sha256(each.clip.path.stem.encode()).digest()):
        by_speaker[each.speaker].append(each)
    parts: dict[str, list[Utterance]] = {"train": [], "dev": [], "test": []}
    for own in by_speaker.values():
        first, second = (round(end * len(own)) for end in _SPLIT_ENDS)
        for part, taken in zip(parts.values(), (own[:first], own[first:second], own[second:]), strict=True):
            part += taken
    return parts


def grid_words(utterances: Iterable[Utterance], alignments_dir: str | Path, words: Iterable[str]) -> list[Utterance]:
    """Each occurrence of `words` as an utterance of its own, cut out by the `.align` file with its recording's name.

    Times count from the start of the file. Recordings with no alignment are left out, with a warning.
    """
    folder = Path(alignments_dir).expanduser()
    alignments, wanted = _Alignments(folder), {word for text in words for word in split_words(text)}
    cut, unaligned = [], []
    for utterance in utterances:
        clip = utterance.clip
        if not (spoken := alignments.words(clip.path)):
            unaligned.append(clip.path)
        for text, start, end, origin in spoken:
            if text in wanted and start >= (clip.start or 0) and (clip.end is None or end <= clip.end):
                cut.append(Utterance(replace(clip, start=start, end=end), text, utterance.speaker, origin))
    if not cut:
        raise InputError(f"{folder}: no .align file there places any of {sorted(wanted)} in these recordings")
    if unaligned:
        log.warning(
            "Left out, with no alignment in %s: %d recordings, such as %s", folder, len(unaligned), unaligned[0]
        )
    return cut


class _Alignments:
    """Finds alignments by a recording's name, as many of the published folders carry the wrong speaker's number."""

    def __init__(self, folder: Path) -> None:
        self._by_name: dict[str, list[Path]] = {}
        for path in _files(folder, ".align"):
            self._by_name.setdefault(path.stem, []).append(path)

    def words(self, recording: Path) -> list[_Word]:
        paths = self._by_name.get(recording.stem, [])
        # In other corpora, speakers may share names of clips. Only the folder can tell those apart.
        paths = [path for path in paths if path.parent.name == recording.parent.name] or paths
        if len(paths) > 1:
            raise InputError(f"{recording}: both {paths[0]} and {paths[1]} could be its alignment")
        return list(_read_alignment(paths[0])) if paths else []


def _files(folder: Path, suffix: str) -> list[Path]:
    """Without the `._` twins that macOS adds to archives."""
    return sorted(path for path in folder.rglob(f"*{suffix}") if not path.name.startswith("."))


def _read_alignment(path: Path) -> Iterator[_Word]:
    for number, line in enumerate(read_text(path, "alignment", _MAX_ALIGNMENT_BYTES).splitlines(), 1):
        origin = f"{path}, line {number}"
        match line.split():
            case []:
                pass
            case [_, _, label] if label.lower() in _PAUSES:
                pass
            case [start, end, label] if _TIME.fullmatch(start) and _TIME.fullmatch(end) and int(start) < int(end):
                yield _Word(" ".join(split_words(label)), int(start) / _TICKS, int(end) / _TICKS, origin)
            case _:
                raise InputError(f"{origin}: expected a start, a later end (in 1/{_TICKS} s) and a word, got {line!r}")


def _words_of_name(path: Path) -> list[str]:
    try:
        return [words[character] for character, words in zip(path.stem, _SLOTS.values(), strict=True)]
    except (KeyError, ValueError):
        raise InputError(f"{path}: has no alignment, and its name spells no GRID sentence as bbaf2n does") from None
