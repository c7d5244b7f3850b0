"""A transcript as the content of a file, in the formats that other programs read."""

import html
import json
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import PurePath
from typing import Any, NamedTuple, Protocol

from avsr_torch.recognition.words import Alternative, Event, Word

_PAUSE = 0.5  # seconds; a pause this long ends a subtitle
_CUE_SECONDS, _CUE_CHARACTERS = 7.0, 42  # the usual limits of one line of subtitles
_SHORTEST_GRID = 0.01  # seconds; Praat refuses a TextGrid with no duration


class Formattable(Protocol):
    """What the formats read of a `Transcript`."""

    @property
    def words(self) -> Sequence[Word]: ...
    @property
    def phones(self) -> Sequence[Word]: ...
    @property
    def text(self) -> str: ...
    @property
    def tags(self) -> Sequence[str]: ...
    @property
    def utterances(self) -> Sequence[Sequence[Word]]: ...
    @property
    def utterance_tags(self) -> Sequence[Sequence[str]]: ...
    @property
    def alternatives(self) -> Sequence[Alternative] | None: ...
    @property
    def warnings(self) -> Sequence[str]: ...
    @property
    def duration(self) -> float: ...


class Format(NamedTuple):
    render: Callable[[Formattable, str], str]  # of a transcript and its recording's path
    suffix: str
    joins: bool  # whether several recordings' contents, one after another, are still a valid file


def ctm_name(name: str) -> str:
    """A recording's name as CTM allows it: with `_` for spaces, and for any ASCII sign but the hyphen."""
    return re.sub(r"\s|[^\w\x80-\U0010ffff-]", "_", name) or "_"


def event_json(event: Event) -> str:
    """A line of `avsr listen`."""
    fields = {"final": event.final, "start": event.start, "end": event.end, "text": event.text}
    return json.dumps(fields | _result(event, event.alternatives or None))


def failure_json(path: PurePath, error: Exception) -> str:
    """The line that stands for a file which failed."""
    return json.dumps({"path": str(path), "error": str(error)})


def _result(said: Formattable | Event, alternatives: Sequence[Alternative] | None) -> dict[str, Any]:
    fields: dict[str, Any] = {"words": [vars(word) for word in said.words], "tags": said.tags}
    return fields if alternatives is None else fields | {"alternatives": [each._asdict() for each in alternatives]}


def _text(transcript: Formattable, path: str) -> str:
    return f"{transcript.text}\n"


def _json(transcript: Formattable, path: str) -> str:
    record: dict[str, Any] = {"path": path, "text": transcript.text} | _result(transcript, transcript.alternatives)
    if transcript.phones:
        record["phones"] = [{"phone": each.word, "start": each.start, "end": each.end} for each in transcript.phones]
    if len(utterances := transcript.utterances) > 1:
        record["utterances"] = [
            {"text": _line(each), "start": each[0].start, "end": each[-1].end, "tags": tags}
            for each, tags in zip(utterances, transcript.utterance_tags or [()] * len(utterances), strict=True)
        ]
    return json.dumps(record | ({"warnings": transcript.warnings} if transcript.warnings else {})) + "\n"


def _srt(transcript: Formattable, path: str) -> str:
    cues = enumerate(_cues(transcript), start=1)
    return "".join(f"{number}\n{_timing(cue, ',')}\n{_line(cue)}\n\n" for number, cue in cues)


def _vtt(transcript: Formattable, path: str) -> str:
    cues = (f"{_timing(cue, '.')}\n{html.escape(_line(cue), quote=False)}\n\n" for cue in _cues(transcript))
    return "WEBVTT\n\n" + "".join(cues)


def _ctm(transcript: Formattable, path: str) -> str:
    name = ctm_name(PurePath(path).stem)
    return "".join(
        f"{name} 1 {word.start:.3f} {word.end - word.start:.3f} {word.word} {word.confidence:.4f}\n"
        for word in transcript.words
    )


def _textgrid(transcript: Formattable, path: str) -> str:
    from praatio.utilities.textgrid_io import getTextgridAsStr  # the other formats need not wait for it

    span = {"xmin": 0, "xmax": max(transcript.duration, _SHORTEST_GRID, *(word.end for word in transcript.words))}
    named = {"words": transcript.words} | ({"phones": transcript.phones} if transcript.phones else {})
    tiers = [
        {"class": "IntervalTier", "name": name, "entries": [(each.start, each.end, each.word) for each in own], **span}
        for name, own in named.items()
    ]
    return getTextgridAsStr({"tiers": tiers, **span}, "long_textgrid", includeBlankSpaces=True)


def _cues(transcript: Formattable) -> list[Sequence[Word]]:
    return [cue for utterance in transcript.utterances for cue in _runs(utterance)]


def _runs(words: Sequence[Word]) -> Iterator[Sequence[Word]]:
    """Each run of words between pauses. A run that is too long breaks at its longest gaps."""
    first = 0
    while first < len(words):
        last = first + 1  # exclusive
        while last < len(words) and _gap(words, last) < _PAUSE:
            if not _fits(words[first : last + 1]):
                last = max(range(last, (first + last) // 2, -1), key=lambda index: _gap(words, index))
                break
            last += 1
        yield words[first:last]
        first = last


def _gap(words: Sequence[Word], index: int) -> float:
    return round(words[index].start - words[index - 1].end, 3)


def _fits(cue: Sequence[Word]) -> bool:
    return cue[-1].end - cue[0].start <= _CUE_SECONDS and len(_line(cue)) <= _CUE_CHARACTERS


def _line(cue: Sequence[Word]) -> str:
    return " ".join(word.word for word in cue)


def _timing(cue: Sequence[Word], point: str) -> str:
    def clock(time: float) -> str:
        seconds, thousandths = divmod(round(time * 1000), 1000)
        return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}{point}{thousandths:03}"

    return f"{clock(cue[0].start)} --> {clock(cue[-1].end)}"


FORMATS = {
    "text": Format(_text, ".txt", joins=True),
    "json": Format(_json, ".json", joins=True),
    "srt": Format(_srt, ".srt", joins=False),
    "vtt": Format(_vtt, ".vtt", joins=False),
    "ctm": Format(_ctm, ".ctm", joins=True),
    "textgrid": Format(_textgrid, ".TextGrid", joins=False),
}
