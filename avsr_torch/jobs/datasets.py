"""From a job's `data` settings to clips and a grammar."""

import hashlib
import logging
from collections.abc import Sequence
from pathlib import Path

from omegaconf import DictConfig

from avsr_torch.data.corpora import check_share, read_corpus
from avsr_torch.data.corpora.grid import GRID_GRAMMAR, grid_words, read_grid, split_grid
from avsr_torch.data.corpora.speakers import of_speaker, unify_speakers
from avsr_torch.errors import listing
from avsr_torch.evaluation.experiments.protocols import Fold
from avsr_torch.jobs.config import listed
from avsr_torch.language import Grammar

log = logging.getLogger(__name__)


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
    found = {}
    if "root" in data:
        found = split_grid(read_grid(str(data.root), None if data.speakers is None else listed(data.speakers)))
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
    found = unify_speakers(found)
    chosen = {part: of_speaker(found[part], data.speaker, data.get(part) or part) for part in parts if part in found}
    if cuts_words(data):
        words = [str(word) for word in listed(data.words)]
        chosen = {part: grid_words(clips, Path(str(data.alignments)), words) for part, clips in chosen.items() if clips}
        log.info("Cut %d words out of the sentences", sum(map(len, chosen.values())))
    return Fold(chosen.get("train", []), chosen.get("dev", []), chosen.get("test", []), skipped=skipped)


def cuts_words(data: DictConfig) -> bool:
    return data.words is not None and data.alignments is not None


def grammar(config: DictConfig) -> Grammar | None:
    """None leaves it to training, which derives one from its own transcripts."""
    if config.grammar is not None:
        return Grammar.read(str(config.grammar))
    if "root" in config.data and not cuts_words(config.data) and config.get("lm") is None:
        return Grammar.from_jsgf(GRID_GRAMMAR, "GRID's grammar")
    return None


def digest_of(path: object) -> str | None:
    """Of the content of a file that a setting names, and that has been read already."""
    if path is None:
        return None
    with Path(str(path)).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
