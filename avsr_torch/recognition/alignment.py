"""The times of words that are known to be in a recording.

Searching a whole text at once takes memory in frames times words. So a long recording is searched a window at a time,
for as many of the next words as turn out to be in it, and only the first half of each window's result is kept.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from avsr_torch.errors import InputError
from avsr_torch.features.signal import FRAME_RATE
from avsr_torch.fusion import ProductHMM
from avsr_torch.language import Grammar, Lexicon, Segment, WordArc, split_words
from avsr_torch.recognition.decoding import best_paths, timed_words
from avsr_torch.recognition.grammars import check_trained
from avsr_torch.recognition.observations import Observations
from avsr_torch.recognition.transcript import Transcript, Word
from avsr_torch.recognition.transcription import observe

if TYPE_CHECKING:
    from avsr_torch.recognition.recognizer import Recognizer

_WINDOW_FRAMES, _WINDOW_WORDS = 40 * FRAME_RATE, 160
_OTHER_SOUND = 20.0  # nats a frame below the best state; at 5, pauses swallowed words of GRID's dev clips


@torch.no_grad()
def align(model: "Recognizer", recording: Any, text: str, fusion: str | None) -> Transcript:
    """See `Recognizer.align`."""
    path, words = recording.clip.path, split_words(text)
    if not words:
        raise InputError(f"{path}: the text to align has no words")
    check_trained(model, words, str(path))
    with torch.autocast(model.device.type, enabled=False):
        observations, warnings = observe(model, recording, fusion)
        if not any(valid.any() for valid in observations.valid.values()):
            raise InputError(f"{path}: has no sound or face to align the words with")
        frames = int(observations.lengths[0])
        if frames < (needed := model.words.shortest(words)):
            raise InputError(
                f"{path}: is {frames / FRAME_RATE:.2f} s long, and the text needs at least {needed / FRAME_RATE:.2f} s"
            )
        found = _place(model, observations, words, fusion)
    if len(found) < len(words):
        raise InputError(
            f"{path}: the text does not match the recording: its {frames / FRAME_RATE:.2f} s "
            f"end before words {len(found) + 1} to {len(words)}, from {' '.join(words[len(found) :][:6])!r}"
        )
    return Transcript(tuple(found), warnings, frames / FRAME_RATE)


def _place(model: "Recognizer", observations: Observations, words: Sequence[str], fusion: str | None) -> list[Word]:
    """The first of the `words`, as far as the recording has room for them."""
    chosen = model.fusion(fusion)
    lexicon = Lexicon((chosen.rule if isinstance(chosen.rule, ProductHMM) else model.words).graphs())
    any_words = lexicon.expand(Grammar.word_loop(model.words.vocabulary), chosen.word_penalty)
    found: list[Word] = []
    start, frames = 0, int(observations.lengths[0])
    while start < frames and len(found) < len(words):
        window = _frames(observations, start, min(start + _WINDOW_FRAMES, frames))
        last = start + _WINDOW_FRAMES >= frames
        ahead = words[len(found) : None if last else len(found) + _WINDOW_WORDS]
        if last and model.words.shortest(ahead) > frames - start:
            break
        scores = model.scorer(window, chosen.streams)
        fused = chosen(scores, model.words)
        network = lexicon.expand(_in_order(ahead, may_stop=not last))
        silence = network.columns[network.words == len(model.words.vocabulary)].unique()
        (heard,) = best_paths(_forgiving(fused, silence), window.lengths, network, model.words)
        segments, step = (heard.segments, _WINDOW_FRAMES) if last else _settled(heard.segments)
        heard = heard._replace(segments=segments)
        (confidences,) = chosen.confidences(fused, scores, [heard], any_words, model.words)
        offset = start / FRAME_RATE
        found += [
            replace(word, start=round(word.start + offset, 3), end=round(word.end + offset, 3))
            for word in timed_words(heard, confidences, model.words)
        ]
        start += step
    return found


def _in_order(words: Sequence[str], may_stop: bool) -> Grammar:
    arcs = tuple(WordArc(index, index + 1, word, 0.0) for index, word in enumerate(words))
    return Grammar(len(words) + 1, arcs, (0.0 if may_stop else -math.inf,) * len(words) + (0.0,))


def _forgiving(fused: Tensor, silence: Tensor) -> Tensor:
    """Lets a pause hold what the text leaves out, such as a cough or a remark, which would otherwise attract words."""
    floor = fused.amax(2, keepdim=True) - _OTHER_SOUND
    return fused.index_copy(2, silence, fused[..., silence].maximum(floor))


def _settled(segments: list[Segment]) -> tuple[list[Segment], int]:
    """The words that are far from both of a window's limits, and the frames to move on by."""
    kept = [segment for segment in segments[: _WINDOW_WORDS // 2] if segment.start < _WINDOW_FRAMES // 2]
    end = kept[-1].end if kept else 0
    return kept, end if len(kept) == _WINDOW_WORDS // 2 else max(end, _WINDOW_FRAMES // 2)


def _frames(observations: Observations, start: int, end: int) -> Observations:
    features, valid = ({name: tensor[:, start:end] for name, tensor in each.items()} for each in observations[:2])
    return Observations(features, valid, torch.full_like(observations.lengths, end - start))
