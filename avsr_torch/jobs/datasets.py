"""From a job's `data` settings to clips and a grammar."""

import hashlib
import logging
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from omegaconf import DictConfig

from avsr_torch.data.corpora.folders import read_corpus
from avsr_torch.data.corpora.grid import GRID_GRAMMAR, grid_words, read_grid
from avsr_torch.data.corpora.manifest import Utterance, check_share
from avsr_torch.errors import InputError, listing
from avsr_torch.evaluation.experiments.protocols import Fold
from avsr_torch.jobs import config as jobs
from avsr_torch.language import Grammar

log = logging.getLogger(__name__)

_GRID_CUTS = (35 / 45, 38 / 45)  # where each speaker's training and dev clips end


def splits(
    data: DictConfig,
    parts: Sequence[str] = ("train", "dev", "test"),
    lenient: bool = False,
    grammar: Grammar | None = None,
) -> Fold:
    """The clips of those `parts` that are given.

    Unless `lenient`, only a few training and dev clips may be missing, and no test clip: that would change the WER.
    The words of `grammar` tell folders of words from folders of speakers.
    """
    found = _grid_splits(data) if "root" in data else {}
    skipped: list[str] = []
    vocabulary = grammar.vocabulary if grammar else ()
    for part in parts:
        if data.get(part) is not None:
            lost: list[str] = []
            strict = part == "test" and not lenient
            found[part] = read_corpus(str(data[part]), None if strict else lost, data.get("layout"), vocabulary)
            if not lenient:
                check_share(lost, len(lost) + len(found[part]))
            skipped += lost
    if skipped and not lenient:
        log.warning(listing(f"Going on without {len(skipped)} of the clips", skipped))
    found = _with_one_spelling(found)
    chosen = {part: _of_speaker(found[part], data.speaker, data.get(part) or part) for part in parts if part in found}
    if cuts_words(data):
        words = [str(word) for word in jobs.listed(data.words)]
        chosen = {part: grid_words(clips, Path(str(data.alignments)), words) for part, clips in chosen.items() if clips}
        log.info("Cut %d words out of the sentences", sum(map(len, chosen.values())))
    return Fold(chosen.get("train", []), chosen.get("dev", []), chosen.get("test", []), skipped=skipped)


def cuts_words(data: DictConfig) -> bool:
    return data.words is not None and data.alignments is not None


def grammar(config: DictConfig) -> Grammar | None:
    """None leaves it to training, which derives one from its own transcripts."""
    if config.grammar is not None:
        return Grammar.read(str(config.grammar))
    if "root" in config.data and not cuts_words(config.data):
        return Grammar.from_jsgf(GRID_GRAMMAR, "GRID's grammar")
    return None


def _with_one_spelling(parts: dict[str, list[Utterance]]) -> dict[str, list[Utterance]]:
    """If "Ann" and "ann" were two speakers, a protocol could train on the one that it holds out."""
    names = dict.fromkeys(each.speaker for clips in parts.values() for each in clips if each.speaker)
    first = {_person(name): name for name in reversed(names)}
    spelling: dict[str | None, str] = {name: first[_person(name)] for name in names}
    return {part: [replace(each, speaker=spelling.get(each.speaker)) for each in own] for part, own in parts.items()}


def _person(speaker: object) -> str:
    return " ".join(unicodedata.normalize("NFKC", str(speaker)).casefold().split()).rstrip(".")


def _of_speaker(clips: list[Utterance], speaker: object, source: object) -> list[Utterance]:
    chosen = [each for each in clips if speaker is None or (each.speaker and _person(each.speaker) == _person(speaker))]
    if clips and not chosen:
        speakers = ", ".join(sorted({each.speaker for each in clips if each.speaker})) or "none"
        raise InputError(f"{source}: no clip has the speaker {str(speaker)!r}; its speakers are: {speakers}")
    return chosen


def _grid_splits(data: DictConfig) -> dict[str, list[Utterance]]:
    """Each speaker's clips, in the order of their names' SHA-256. No seed or choice of speakers moves a clip."""
    clips = read_grid(Path(str(data.root)), None if data.speakers is None else jobs.listed(data.speakers))
    by_speaker = defaultdict(list)
    for each in sorted(clips, key=lambda each: hashlib.sha256(each.clip.path.stem.encode()).digest()):
        by_speaker[each.speaker].append(each)
    parts: dict[str, list[Utterance]] = {"train": [], "dev": [], "test": []}
    for own in by_speaker.values():
        first, second = (round(cut * len(own)) for cut in _GRID_CUTS)
        for part, taken in zip(parts.values(), (own[:first], own[first:second], own[second:]), strict=True):
            part += taken
    return parts
