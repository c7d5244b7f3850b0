"""What in a corpus will hurt training, or flatter a test."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import combinations
from statistics import median
from typing import NamedTuple

from torch import Tensor

from avsr_torch.data.cache import content_digest
from avsr_torch.data.corpora.overlaps import overlaps
from avsr_torch.data.media import Recording
from avsr_torch.evaluation.checks.duplicates import same_sound, signature
from avsr_torch.features.signal import FRAME_RATE
from avsr_torch.language import Grammar
from avsr_torch.recognition.extraction import CachedSource
from avsr_torch.training.data.examples import Example

ENOUGH_EXAMPLES = 5
_MOST_MISSING = 0.25  # share of the pictures
_FEWEST_PICTURES = 12  # a second
_FULL_SCALE, _MOST_CLIPPED = 0.98, 0.01  # the second is a share of the samples
_LONG, _LONG_FRAMES = 4, 5 * FRAME_RATE  # times the usual length, and at least this

Parts = Mapping[str, Sequence["CheckedClip"]]
"""The usable clips of "train", and of any of "dev" and "test"."""


class Finding(NamedTuple):
    """A problem loses clips or words, or falsifies the error rate. Anything else is a warning."""

    is_problem: bool
    title: str
    lines: Sequence[str]


@dataclass(frozen=True)
class CheckedClip:
    """A usable clip. `flaws` maps the title of each kind of flaw that it has to the details."""

    example: Example
    flaws: Mapping[str, str]
    signature: Tensor | None

    @classmethod
    def of(cls, example: Example, sources: Mapping[str, CachedSource]) -> "CheckedClip":
        """The features of `example` are in the cache of `sources` already."""
        clip, flaws, sound = example.utterance.clip, {}, None
        for name, cached in sources.items():
            (signal, decoding), source = cached(clip), cached.source
            frames, missing = len(signal.valid), int((~signal.valid).sum())
            if decoding:
                flaws["Damaged files, used as far as they go"] = decoding[0].removeprefix(f"{clip.path}: ")
            if missing == frames:
                flaws[f"Clips with {source.lack}, so without {name}"] = ""
            elif source.medium == "audio":
                sound = signature(signal)
                if (share := _clipped(Recording(clip))) > _MOST_CLIPPED:
                    flaws["Distorted sound: record more quietly"] = f"{share:.0%} of its samples are at full scale"
            elif source.medium == "video":
                if missing > _MOST_MISSING * frames:
                    flaws["A face that is often lost: see avsr inspect"] = f"in {missing} of {frames} frames"
                if (rate := frames * FRAME_RATE / signal.clock_frames) < _FEWEST_PICTURES:
                    flaws["Too few pictures to follow the lips"] = f"{rate:.0f} a second"
        return cls(example, flaws, sound)

    @property
    def name(self) -> str:
        return self.example.utterance.cite(str(self.example.utterance.clip.path))


def find_faults(parts: Parts, grammar: Grammar | None) -> list[Finding]:
    """Only the findings that have lines."""
    clips = [clip for part in parts.values() for clip in part]
    found = [*_flaws(clips), _overlong(clips), *_repeats(parts), *_words(parts, grammar), _speakers(parts)]
    return [finding for finding in found if finding.lines]


def format_findings(parts: Parts, findings: Sequence[Finding]) -> str:
    """Warnings, then problems, then the size of each part."""
    lines = []
    for is_problem, title, details in sorted(findings, key=lambda finding: finding.is_problem):
        heading = f"{'Problem' if is_problem else 'Warning'}: {title} ({len(details):,})"
        lines += [heading, *(f"  {detail}" for detail in details), ""]
    for name, clips in parts.items():
        minutes = sum(clip.example.length for clip in clips) / FRAME_RATE / 60
        words = {word for clip in clips for word in clip.example.words}
        lines.append(f"{name}: {len(clips):,} usable clips, {minutes:.1f} minutes, {len(words):,} different words")
    problems = sum(finding.is_problem for finding in findings)
    lines.append(f"Problems: {problems}. Warnings: {len(findings) - problems}." if findings else "All is well.")
    return "\n".join(lines)


def _clipped(recording: Recording) -> float:
    samples = loud = 0
    for piece in recording.pieces(recording.sample_rate, video=False):
        assert isinstance(piece, Tensor)
        samples, loud = samples + len(piece), loud + int((piece.abs() > _FULL_SCALE).sum())
    return loud / samples


def _flaws(clips: Sequence[CheckedClip]) -> Iterator[Finding]:
    lines = defaultdict(list)
    for clip in clips:
        for title, detail in clip.flaws.items():
            lines[title].append(f"{clip.name}: {detail}" if detail else clip.name)
    return (Finding(False, title, own) for title, own in lines.items())


def _overlong(clips: Sequence[CheckedClip]) -> Finding:
    paces = [clip.example.length / len(clip.example.words) for clip in clips]
    usual = median(paces) if paces else 0
    lines = [
        f"{clip.name}: {clip.example.length / FRAME_RATE:.1f} s for {clip.example.utterance.text!r}"
        for clip, pace in zip(clips, paces, strict=True)
        if pace > _LONG * usual and clip.example.length > _LONG_FRAMES
    ]
    return Finding(False, "Far longer than the other clips: do they hold more than their text says?", lines)


def _repeats(parts: Parts) -> Iterator[Finding]:
    clips = [(name, clip) for name, part in parts.items() for clip in part]
    first_with: dict[str, int] = {}
    twins = {
        index: first_with.setdefault(content_digest(clip.example.utterance.clip), index)
        for index, (_, clip) in enumerate(clips)
    }
    with_sound = [(index, clip.signature) for index, (_, clip) in enumerate(clips) if clip.signature is not None]
    twins |= {
        with_sound[later][0]: with_sound[first][0] for later, first in same_sound([sound for _, sound in with_sound])
    }
    pairs = {index: first for index, first in twins.items() if index != first}
    differing = [(index, first) for index, first in pairs.items() if _text(clips[index][1]) != _text(clips[first][1])]
    indexes = {clip.example.utterance: index for index, (_, clip) in enumerate(clips)}
    for names in combinations(parts, 2):
        earlier, later = ([clip.example.utterance for clip in parts[name]] for name in names)
        pairs |= {indexes[each]: indexes[other] for each, other in overlaps(later, earlier).items()}

    lines = defaultdict(list)
    for index, first in sorted(pairs.items()):
        lines[clips[first][0], clips[index][0]].append(f"{clips[first][1].name} and {clips[index][1].name}")
    for (one, other), own in lines.items():
        yield Finding(one != other, f"Recordings in both {one} and {other}" if one != other else f"Twice in {one}", own)
    said = [" and ".join(f"{clips[i][1].name} {_text(clips[i][1])!r}" for i in pair[::-1]) for pair in differing]
    yield Finding(True, "One recording with two texts", said)


def _text(clip: CheckedClip) -> str:
    return " ".join(clip.example.words)


def _words(parts: Parts, grammar: Grammar | None) -> Iterator[Finding]:
    counts = {name: Counter(word for clip in part for word in clip.example.words) for name, part in parts.items()}
    trained = counts["train"]
    common = defaultdict(list)  # by the first letter, which is seldom the mistyped one
    for word in (word for word, count in trained.items() if count >= ENOUGH_EXAMPLES):
        common[word[0]].append(word)
    clips = [clip for part in parts.values() for clip in part]
    places = {word: clip for clip in reversed(clips) for word in clip.example.words}

    def line(word: str, count: int) -> str:
        alike = get_close_matches(word, common[word[0]], 1, 0.8)
        return f"{word!r}: {count}, as in {places[word].name}" + (f"; a misspelling of {alike[0]!r}?" if alike else "")

    rare = [line(word, count) for word, count in sorted(trained.items()) if count < ENOUGH_EXAMPLES]
    yield Finding(False, f"Words with too few training examples: record {ENOUGH_EXAMPLES} or more", rare)
    for name, own in counts.items():
        unknown = [line(word, count) for word, count in sorted(own.items()) if word not in trained]
        yield Finding(True, f"Words in {name} that have no training example, so can't be recognised", unknown)
    unspoken = [repr(word) for word in (grammar.vocabulary if grammar else ()) if word not in trained]
    yield Finding(True, "Words of the grammar that have no training example, so can't be recognised", unspoken)


def _speakers(parts: Parts) -> Finding:
    named = {name: {clip.example.utterance.speaker or "" for clip in part} - {""} for name, part in parts.items()}
    new = [f"{speaker!r}, in {name}" for name, own in named.items() for speaker in sorted(own - named["train"])]
    title = "Speakers with no training clip: a model knows those that it was trained on"
    return Finding(False, title, new if named["train"] else [])
