"""The times of words that are known to be in a recording. Its scores are made and searched a window at a time."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import pairwise
from math import inf
from typing import Any

import torch
from torch import Tensor

from avsr_torch.decoding import Decoder, Hypothesis, Segment
from avsr_torch.decoding.continuous import MARGIN, Utterance
from avsr_torch.decoding.remarks import with_any_speech, with_remarks
from avsr_torch.errors import InputError
from avsr_torch.features.signal import FRAME_RATE
from avsr_torch.language import SubwordModels, split_words
from avsr_torch.language.lexicon_graph import SILENCE, is_speech
from avsr_torch.language.subwords.graphs import SubwordGraphs
from avsr_torch.recognition.grammars import check_trained, quoted
from avsr_torch.recognition.pipeline import Pipeline, on_step
from avsr_torch.recognition.timing import spoken_frames
from avsr_torch.recognition.transcript import Transcript
from avsr_torch.recognition.transcription import observe
from avsr_torch.recognition.words import Word

_WINDOW = 60 * FRAME_RATE
_EXACT = 200_000_000  # frames times states, up to which the search is exact
_IN_CONTEXT = 80  # about how many states a word of phones has, with those for all that may follow it
_MAX_ACTIVE = 2000  # paths, beyond that
_DOUBTED, _USUALLY_DOUBTED = 0.5, 0.2  # a confidence, and the share of a right text's words that may fall below it

_Scores = Callable[[int, int], Tensor]  # of the frames from and to


@torch.no_grad()
def align(pipeline: Pipeline, recording: Any, text: str) -> Transcript:
    """See `Recognizer.align`."""
    path, words = recording.clip.path, split_words(text)
    if not words:
        raise InputError(f"{path}: the text to align has no words")
    if not isinstance(pipeline.words, SubwordModels):
        check_trained(pipeline.words, words, str(path))
    with torch.autocast(pipeline.device.type, enabled=False):
        observations, warnings = observe(pipeline, recording)
        if not any(valid.any() for valid in observations.valid.values()):
            raise InputError(f"{path}: has no sound or face to align the words with")
        frames = int(observations.lengths[0])
        if frames < (needed := pipeline.words.shortest(words)):
            raise InputError(
                f"{path}: is {frames / FRAME_RATE:.2f} s long, and the text needs at least {needed / FRAME_RATE:.2f} s"
            )
        scores = lru_cache(maxsize=1)(lambda start, end: pipeline.stretch(observations, start, end))
        best = _best_path(pipeline, scores, frames, words)
        if best is None:
            raise InputError(f"{path}: the text does not match the recording: no path through its words fits")
        spoken = spoken_frames([each for each in best.segments if is_speech(each.word)], best.columns.tolist())
        confidences = (value for each in _stretches(best, scores) for value in pipeline.confidences(each))
        found = tuple(
            Word(each.word, each.start / FRAME_RATE, each.end / FRAME_RATE, confidence)
            for each, confidence in zip(spoken, confidences, strict=True)
        )
    doubted = [word for word in found if word.confidence < _DOUBTED]
    if len(doubted) > _USUALLY_DOUBTED * len(found):
        first = f"{doubted[0].word!r} at {doubted[0].start:.2f} s"
        warnings += (f"{path}: {len(doubted)} of the {len(found)} words fit the recording badly; the first is {first}",)
    if unknown := pipeline.words.missing(dict.fromkeys(words)):
        warnings += (f"{path}: aligned as any speech, for lack of a pronunciation: {quoted(unknown)}",)
    return Transcript(found, warnings, frames / FRAME_RATE, phones=tuple(_phones(pipeline, best, spoken, found)))


def _phones(pipeline: Pipeline, best: Hypothesis, spoken: Sequence[Segment], found: Sequence[Word]) -> Iterator[Word]:
    """The units of sub-word models. They fill their words, and have their confidences."""
    if not isinstance(words := pipeline.words, SubwordModels):
        return
    tying, segments = pipeline.fusion.tying(words), (each for each in best.segments if is_speech(each.word))
    for segment, timed, word in zip(segments, spoken, found, strict=True):
        units, starts = tying.units_of(best.columns[segment.start : segment.end])
        edges = pairwise([timed.start, *(segment.start + starts[1:]).tolist(), timed.end])
        for unit, (start, end) in zip(units, edges, strict=True):
            yield Word(words.units.vocabulary[unit], start / FRAME_RATE, end / FRAME_RATE, word.confidence)


def _best_path(pipeline: Pipeline, scores: _Scores, frames: int, words: Sequence[str]) -> Hypothesis | None:
    """Where a beam does not reach the end of the text, the exact search takes over."""
    fusion, models, needed = pipeline.fusion, pipeline.words, {*words, SILENCE}
    every = fusion.kept(models, None, "graphs", lambda: fusion.graphs(models))
    own = every.guessing() if isinstance(every, SubwordGraphs) else {w: g for w, g in every.items() if w in needed}
    graphs, text = with_remarks(own, words)
    states = sum(graphs[w].num_states if w in graphs else _IN_CONTEXT for w in (text.vocabulary[n] for n in text.words))
    modes: Any = ("exact",) if frames * states <= _EXACT else ("beam", "exact")
    for mode in modes:
        decoder = Decoder(graphs, text, confidence=None, search=mode, beam=inf, max_active=_MAX_ACTIVE)
        search = decoder.start(keep_scores=False)
        for start in range(0, frames, _WINDOW):
            search.accept(with_any_speech(scores(start, min(start + _WINDOW, frames))))
        if found := search.finalize():
            return found[0]
    return None


def _stretches(best: Hypothesis, scores: _Scores) -> Iterator[Utterance]:
    """The words that begin in each window, with their scores."""
    frames, words = len(best.columns), [each for each in best.segments if is_speech(each.word)]
    for window in range(0, frames, _WINDOW):
        if inside := [each for each in words if window <= each.start < window + _WINDOW]:
            first, last = on_step(window - MARGIN), min(max(window + _WINDOW, inside[-1].end + MARGIN), frames)
            moved = tuple(each._replace(start=each.start - first, end=each.end - first) for each in inside)
            yield Utterance(moved, first, scores(first, last), best.columns[first:last])
