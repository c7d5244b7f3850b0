"""Speakers' names, which people type in several ways."""

import unicodedata
from dataclasses import replace

from avsr_torch.data.corpora.utterance import Utterance
from avsr_torch.errors import InputError


def unify_speakers(parts: dict[str, list[Utterance]]) -> dict[str, list[Utterance]]:
    """Gives each speaker one spelling in all parts. Otherwise a protocol could hold out "Ann" and train on "ann"."""
    names = dict.fromkeys(each.speaker for clips in parts.values() for each in clips if each.speaker)
    first = {_normalised(name): name for name in reversed(names)}
    spelling: dict[str | None, str] = {name: first[_normalised(name)] for name in names}
    return {part: [replace(each, speaker=spelling.get(each.speaker)) for each in own] for part, own in parts.items()}


def of_speaker(clips: list[Utterance], speaker: object, source: object) -> list[Utterance]:
    """The clips of `speaker`, in any spelling, or all clips for None. `source` names the corpus in errors."""
    chosen = [
        each
        for each in clips
        if speaker is None or (each.speaker and _normalised(each.speaker) == _normalised(speaker))
    ]
    if clips and not chosen:
        speakers = ", ".join(sorted({each.speaker for each in clips if each.speaker})) or "none"
        raise InputError(f"{source}: no clip has the speaker {str(speaker)!r}; its speakers are: {speakers}")
    return chosen


def _normalised(speaker: object) -> str:
    return " ".join(unicodedata.normalize("NFKC", str(speaker)).casefold().split()).rstrip(".")
