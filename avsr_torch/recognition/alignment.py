"""The times of words that are known to be in a recording.

Searching a whole text at once takes memory in frames times words. Until the rest fits, a recording is searched a window
at a time, for as many of the next words as turn out to be in it, and only the first half of each result is kept.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from avsr_torch.errors import InputError
from avsr_torch.features.signal import FRAME_RATE
from avsr_torch.fusion import ProductHMM
from avsr_torch.hmm import topologies, viterbi
from avsr_torch.language import Grammar, Lexicon, Network, Segment, WordArc, WordModels, split_words
from avsr_torch.recognition.confidence import Heard
from avsr_torch.recognition.decoding import best_paths, timed_words
from avsr_torch.recognition.grammars import check_trained
from avsr_torch.recognition.observations import Observations
from avsr_torch.recognition.transcript import Transcript, Word
from avsr_torch.recognition.transcription import observe

if TYPE_CHECKING:
    from avsr_torch.recognition.recognizer import Recognizer

_AT_ONCE = 200_000_000  # numbers of four bytes that one search may hold
_COPIES = 6  # of the scores, while they are fused and judged
_WINDOW_FRAMES, _WINDOW_WORDS = 60 * FRAME_RATE, 240
_DOUBTED, _USUALLY_DOUBTED = 0.5, 0.2  # a confidence, and the share of a right text's words that may fall below it
# Sound that the text leaves out, such as a cough or a remark, would attract words if only silence could hold it.
_OTHER = "?"  # no word is spelled so
_OTHER_HANDICAP = 0.1  # of the usual lead of a word's state over the median one; chosen on joined dev clips
_OTHER_ENTRY = 100  # frames' worth of that, so that a text is not scattered over other speech
_EARLY_ENTRY = 25  # where the text may stop: less than a word gains, or words between remarks would never be placed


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
    doubted = [word for word in found if word.confidence < _DOUBTED]
    if len(doubted) > _USUALLY_DOUBTED * len(found):
        first = f"{doubted[0].word!r} at {doubted[0].start:.2f} s"
        warnings += (f"{path}: {len(doubted)} of the {len(found)} words fit the recording badly; the first is {first}",)
    return Transcript(tuple(found), warnings, frames / FRAME_RATE)


def _place(model: "Recognizer", observations: Observations, words: Sequence[str], fusion: str | None) -> Sequence[Word]:
    """The first of the `words`, as far as the recording has room for them."""
    chosen = model.fusion(fusion)
    graphs = (chosen.rule if isinstance(chosen.rule, ProductHMM) else model.words).graphs()
    any_words = Lexicon(graphs).expand(Grammar.word_loop(model.words.vocabulary), chosen.word_penalty)
    # It comes after the words, so that `best_paths` leaves it out, and reads a column after theirs.
    state = topologies.chain([any_words.graph.structure.num_columns], log_steps=torch.zeros(1, device=model.device))
    lexicon = Lexicon({**graphs, _OTHER: state})
    per_word = max(graph.num_states for graph in graphs.values())
    found, confidences, frames = Heard([], []), [], int(observations.lengths[0])
    while (start := len(found.columns)) < frames and (placed := len(found.segments)) < len(words):
        cells = (frames - start) * (per_word * (len(words) - placed) + _COPIES * any_words.graph.num_states)
        last = cells <= _AT_ONCE or start + _WINDOW_FRAMES >= frames
        window = _frames(observations, start, frames if last else start + _WINDOW_FRAMES)
        ahead = words[placed : None if last else placed + _WINDOW_WORDS]
        if last and model.words.shortest(ahead) > frames - start:
            break
        scores = model.scorer(window, chosen.streams)
        fused = chosen(scores, model.words)
        other, most_like, handicap = _other_sound(fused, any_words, model.words)
        search = partial(best_paths, torch.cat([fused, other], 2), window.lengths, words=model.words)
        if not last:  # the low cost only counts the window's words: it would let other sound take a poorly said one
            (heard,) = search(lexicon.expand(_in_order(ahead, handicap * _EARLY_ENTRY, may_stop=True)))
            ahead = ahead[: len(heard.segments)]
        if ahead:
            (heard,) = search(lexicon.expand(_in_order(ahead, handicap * _OTHER_ENTRY, may_stop=False)))
        if not heard.columns:
            break
        segments, step = (heard.segments, frames) if last else _settled(heard.segments)
        both = zip(heard.columns, most_like.tolist(), strict=True)
        columns = [own if own < fused.shape[2] else like for own, like in both]
        confidences += chosen.confidences(fused, scores, [Heard(heard.segments, columns)], any_words, model.words)[0]
        found.segments.extend(Segment(word, start + first, start + end) for word, first, end in segments)
        found.columns.extend(columns[:step])
        del confidences[len(found.segments) :]
    return timed_words(found, confidences, model.words)


def _other_sound(fused: Tensor, any_words: Network, words: WordModels) -> tuple[Tensor, Tensor, float]:
    """Its scores [1, T, 1], a handicap below the words that it is most like; their columns [T]; and the handicap."""
    (states,), (arcs,), *_ = viterbi(fused, any_words.graph)
    moves = any_words.graph.log_weights[arcs].where(arcs >= 0, 0).sum(1).clamp(max=0)
    columns, is_word = any_words.columns[states], any_words.words[states] < len(words.vocabulary)
    scores = fused.gather(2, columns[None, :, None])
    leads = (scores - fused.median(2, keepdim=True).values)[0, is_word]
    handicap = _OTHER_HANDICAP * (float(leads.median()) if len(leads) else 0.0)
    return scores + (moves - handicap * is_word)[:, None], columns, handicap


def _in_order(words: Sequence[str], other_cost: float, may_stop: bool) -> Grammar:
    """The `words`, with other sound allowed anywhere between and around them."""
    said = (WordArc(index, index + 1, word, 0.0) for index, word in enumerate(words))
    others = (WordArc(index, index, _OTHER, -other_cost) for index in range(len(words) + 1))
    return Grammar(len(words) + 1, (*said, *others), (0.0 if may_stop else -math.inf,) * len(words) + (0.0,))


def _settled(segments: list[Segment]) -> tuple[list[Segment], int]:
    """The words that are far from both of a window's limits, and the frames to move on by."""
    kept = [segment for segment in segments[: _WINDOW_WORDS // 2] if segment.start < _WINDOW_FRAMES // 2]
    end = kept[-1].end if kept else 0
    return kept, end if len(kept) == _WINDOW_WORDS // 2 else max(end, _WINDOW_FRAMES // 2)


def _frames(observations: Observations, start: int, end: int) -> Observations:
    features, valid = ({name: tensor[:, start:end] for name, tensor in each.items()} for each in observations[:2])
    return Observations(features, valid, torch.full_like(observations.lengths, end - start))
