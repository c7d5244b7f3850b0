"""Which level of a tree of folders names the words, and which the speakers.

The number of folders at a level is no evidence: a corpus may have two words and fifty speakers, or the reverse.
"""

import re
from collections.abc import Collection
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from avsr_torch.errors import InputError
from avsr_torch.language.text import split_words

LAYOUT_ADVICE = "use a folder for each word or phrase, a .txt file beside each clip, or a manifest"

# Only these prefixes count, as "channel 1" and "channel 2" may well be what is said.
_NUMBERED_SPEAKER = re.compile(
    r"(s|p|id|sp|spk|spkr|speaker|talker|sub|subj|subject|participant|person|user|actor)[ _-]?[0-9]+", re.IGNORECASE
)
_MEDIA_FOLDER = re.compile(r"audio|clips|media|recordings|videos?|wavs?", re.IGNORECASE)
_BATCH_FOLDER = re.compile(rf"{_MEDIA_FOLDER.pattern}|(session|sess?|take|day|batch)[ _-]?[0-9]+", re.IGNORECASE)
_SHOWN = 3

Names = tuple[str, ...]
"""The folders that lead from the corpus to a clip, outermost first."""


class Layout(NamedTuple):
    """What each level of folders names, from the top: "word", "speaker" or "any". Deeper folders mean nothing."""

    levels: tuple[str, ...]

    @classmethod
    def parse(cls, setting: str) -> "Layout":
        levels = tuple(str(setting).split("/"))
        if levels.count("word") != 1 or levels.count("speaker") > 1 or set(levels) - {"word", "speaker", "any"}:
            forms = "word, speaker/word or word/speaker, with any for a further level, as in any/speaker/word"
            raise InputError(f"data.layout must be {forms}; got {setting!r}")
        return cls(levels)

    def name(self, role: str, names: Names) -> str | None:
        """The one of `names` that is the "word" or the "speaker", if any."""
        return dict(zip(self.levels, names, strict=False)).get(role)

    def __str__(self) -> str:
        return "/".join(self.levels)


WORDS_ALONE = Layout(("word",))


def find_layout(folder: Path, paths: set[Names], vocabulary: Collection[str]) -> Layout:
    """Infers the layout from numbered speakers or words of `vocabulary`. If in doubt, raises with both readings."""
    levels = _levels(folder, paths)
    spoken = [_spoken_share(names, vocabulary) for names in levels]
    numbered = [all(map(_NUMBERED_SPEAKER.fullmatch, names)) for names in levels]
    if len(levels) == 1:
        if numbered[0] and spoken[0] < 1:
            cause = f"folders such as {min(levels[0])!r} seem to name speakers, and nothing shows what they say"
            raise InputError(f"{folder}: {cause}: {LAYOUT_ADVICE}. If they are the words, set data.layout=word")
        return WORDS_ALONE
    above = ("any",) * (len(levels) - 2)
    words_inside, words_outside = Layout((*above, "speaker", "word")), Layout((*above, "word", "speaker"))
    # Where a higher level has several names, they may be the speakers, as in ann/monday/go.
    branching = any(len(names) > 1 for names in levels[:-2])
    # Speakers 1 and 2 may be words of the grammar, so one stray folder among the words must not swap the two levels.
    if not branching and max(spoken[-2:]) == 1 and min(spoken[-2:]) <= 0.5:
        return words_inside if spoken[-1] == 1 else words_outside
    if not above and numbered[-1] != numbered[-2]:
        layout, words = (words_inside, levels[-1]) if numbered[-2] else (words_outside, levels[-2])
        if all(map(_BATCH_FOLDER.fullmatch, words)):
            cause = f"folders such as {min(words)!r} seem to name no words, and nothing shows what is said"
            raise InputError(f"{folder}: {cause}: {LAYOUT_ADVICE}. If they are the words, set data.layout={layout}")
        return layout
    outer, inner = map(_examples, levels[-2:])
    others = f"\n  The levels may have any order, as in speaker/{'any/' * len(above)}word" * branching
    raise InputError(
        f"{folder}: either of two levels of folders could name the words. Choose one with this setting:\n"
        f"  data.layout={words_inside}  if the speakers are {outer} and the words are {inner}\n"
        f"  data.layout={words_outside}  if the words are {outer} and the speakers are {inner}{others}"
    )


def _spoken_share(names: Collection[str], vocabulary: Collection[str]) -> float:
    """The share of the names that are made of words of `vocabulary`."""
    return fmean(bool(words) and all(word in vocabulary for word in words) for words in map(split_words, names))


def _levels(folder: Path, paths: set[Names]) -> list[set[str]]:
    """The names at each level, down to the last that can name words or speakers."""
    # The "video" of yes/video and no/video names neither.
    if len(last := {names[-1] for names in paths}) == 1 and _MEDIA_FOLDER.fullmatch(last.pop()):
        paths = {names[:-1] for names in paths} - {()}
    if not paths:
        raise InputError(f"{folder}: nothing shows what is said in its clips: {LAYOUT_ADVICE}")
    # A folder inside one that holds clips holds more of the same word, as yes/day 2 does.
    tops = {next(names[:n] for n in range(1, len(names) + 1) if names[:n] in paths) for names in paths}
    # A lone folder with clips and several batches may as well be a speaker's, with one clip misplaced.
    lone = len(tops) == 1 and len(paths) > 2
    by_depth = sorted(paths if lone else tops, key=lambda names: (len(names), names))
    if len(by_depth[0]) != len(by_depth[-1]):
        cause = f"there are clips in both {Path(*by_depth[0])} and {Path(*by_depth[-1])}, so either level"
        advice = "move them to one level, or set data.layout to word, speaker/word or word/speaker"
        raise InputError(f"{folder}: {cause} could name the words: {advice}")
    return [set(names) for names in zip(*tops, strict=True)]


def _examples(names: set[str]) -> str:
    return ", ".join(map(repr, sorted(names)[:_SHOWN])) + ", ..." * (len(names) > _SHOWN)
