"""How likely a recognised word is to be the one that was said."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from avsr_torch.hmm import posteriors
from avsr_torch.language import Network, Segment, WordModels

_TEMPER = 0.1  # frames are scored as if independent, which makes untempered posteriors all 0 or 1
_SUREST = 1e-5  # from 0 and 1, so that a grammar which leaves no choice can't outweigh the other cues
_STRETCH = 8  # frames
_SLACK = 3.0  # nats by which some word's state fits an ordinary pause better than silence does
_NEAR, _TAIL = 20, 4  # frames from a word
_COARSE = 5  # cepstra, with the level
_STEADY = 0.35  # of their variance, at most, is left in steady noise after averaging over a stretch
_NEWTON_STEPS, _RIDGE = 25, 3.0


class Heard(NamedTuple):
    """One sequence's best path."""

    segments: list[Segment]  # its words, without silences
    columns: list[int]  # the score column of each frame


class Cues(NamedTuple):
    """What is known of a word. Scores are means over its frames, and `per_state` ones count each state once."""

    odds: float  # log odds of its posterior among what the grammar allows
    score: float
    worst_score: float  # over its worst stretch
    gap: float  # down from each frame's best state
    gap_per_state: float
    worst_gap: float
    lead: float  # over the best state of any other word
    lead_per_state: float
    rank: float  # the log of its state's place among all
    over_silence: float
    best_over_silence: float  # high for any clear speech
    spread: float  # from the best state down to the mean of all, which noise narrows
    unexplained: float  # speech in the pauses beside it
    duration: float  # the log of its frames per state
    odd_duration: float
    visited: float  # the share of its states
    longest_stay: float  # the share of its frames
    streams: float  # the share of them that are valid


class SoundCues(NamedTuple):
    """How noisy or echoing a word's cepstra are, whatever the word. A poor fit in clear sound marks an unknown word.

    All are 0 where there is no sound.
    """

    present: float = 0.0
    level: float = 0.0
    floor: float = 0.0  # the lowest level in and near the word
    tail: float = 0.0  # the level just after it
    fall: float = 0.0  # the level's steepest, which echo blunts
    rise: float = 0.0
    level_range: float = 0.0  # this and the rest are standard deviations over the word
    coarse_range: float = 0.0  # of the spectrum's shape
    fine_range: float = 0.0
    level_change: float = 0.0
    coarse_change: float = 0.0
    fine_change: float = 0.0


class Confidence(nn.Module):
    """A logistic model of `Cues` and `SoundCues`, `[N, cues]` to probabilities `[N]`."""

    weights: Tensor
    bias: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("weights", torch.zeros(len(Cues._fields) + len(SoundCues._fields)))
        self.register_buffer("bias", torch.zeros(()))

    def forward(self, cues: Tensor) -> Tensor:
        # The squashing keeps a cue beyond any seen in training from deciding alone.
        return ((cues.to(self.weights).asinh() * self.weights).sum(1) + self.bias).sigmoid()

    def fit(self, cues: Tensor, right: Tensor, counts: Tensor) -> None:
        """Maximum likelihood under a ridge, where each word is `right` or not, and stands for `counts` words."""
        values, right, counts = cues.double().asinh(), right.double(), counts.double()
        centre, size = values.mean(0), values.std(0, correction=0).clamp(min=0.1)
        inputs = nn.functional.pad((values - centre) / size, (0, 1), value=1.0)
        weights = inputs.new_zeros(inputs.shape[1])
        ridge = torch.full_like(weights, _RIDGE).diag()
        for _ in range(_NEWTON_STEPS):
            chances = (inputs @ weights).sigmoid()
            slope = inputs.T @ (counts * (chances - right)) + ridge @ weights
            step = torch.linalg.solve((inputs.T * counts * chances * (1 - chances)) @ inputs + ridge, slope)
            weights -= step / (step.norm() / 2).clamp(min=1)  # whole steps can overshoot where nothing overlaps
        self.weights.copy_(weights[:-1] / size)
        self.bias.copy_(weights[-1] - (weights[:-1] / size) @ centre)


def of_utterance(confidences: Sequence[float]) -> float:
    """The geometric mean of its words' confidences: one unknown word sinks a short command, and no long sentence."""
    return math.exp(sum(math.log(max(each, 1e-30)) for each in confidences) / max(len(confidences), 1))


def word_cues(
    fused: Tensor, present: Tensor, heard: Sequence[Heard], network: Network, words: WordModels, owners: Tensor
) -> list[Tensor]:
    """`[words, cues]` on the CPU, for each sequence of `fused` [B, T, P].

    Args:
        present: `[B, T]`, the share of the streams that are valid.
        network: what else could have been said.
        owners: `[P]`, the word of each column, as in `Segment`.
    """
    fused, vocabulary = fused.float(), len(words.vocabulary)
    lengths = [len(each.columns) for each in heard]
    path = owners.new_tensor([each.columns + [0] * (fused.shape[1] - len(each.columns)) for each in heard])[..., None]
    score, word = fused.gather(2, path), owners[path]
    mean = fused.nan_to_num(neginf=math.nan).nanmean(2)
    rival = fused.masked_fill(owners == word, -math.inf).amax(2).maximum(mean)
    silence = fused[..., owners == vocabulary].amax(2) if words.silence_states else mean
    occupancy = posteriors(fused * _TEMPER, network.graph, owners.new_tensor(lengths))
    posterior = (occupancy * (network.words == word)).sum(2)
    rank = (fused > score).sum(2).log1p()
    frames = torch.stack(
        [present, path[..., 0], score[..., 0], fused.amax(2), rival, silence, mean, rank, posterior], 1
    )
    sizes = words.sizes
    return [_of_sequence(*pair, sizes) for pair in zip(frames.double().numpy(force=True), heard, strict=True)]


def sound_cues(features: Tensor, valid: Tensor, heard: Sequence[Heard]) -> list[Tensor]:
    """`[words, cues]` on the CPU, for each sequence of `features` [B, T, D]: cepstra, the level first, then deltas."""
    found = []
    for frames, mask, each in zip(features.float().numpy(force=True), valid.numpy(force=True), heard, strict=True):
        cues = [_of_sound(frames, mask, start, end) for _, start, end in each.segments]
        found.append(torch.from_numpy(np.array(cues, np.float32).reshape(-1, len(SoundCues._fields))))
    return found


def is_steady(features: Tensor, valid: Tensor, heard: Heard) -> bool:
    """Whether one sequence's sound `[T, D]` only flickers where its words are, as hiss and hum of any colour do."""
    if not heard.segments:
        return False
    span = slice(max(heard.segments[0].start - _NEAR, 0), heard.segments[-1].end + _NEAR)
    cepstra = features[span, :_COARSE][valid[span]].T
    if cepstra.shape[1] < 4 * _STRETCH:
        return False
    return bool((cepstra.unfold(1, _STRETCH, 1).mean(2).var(1) <= _STEADY * cepstra.var(1)).all())


def _of_sound(frames: np.ndarray, valid: np.ndarray, start: int, end: int) -> SoundCues:
    inside, near, until = (
        frames[max(start - before, 0) : end + after][valid[max(start - before, 0) : end + after]]
        for before, after in ((0, 0), (_NEAR, _NEAR), (0, _TAIL))
    )
    if not len(inside):
        return SoundCues()
    deltas, deviations = frames.shape[1] // 2, inside.std(0)
    ranges = [
        part.sum() / max(len(part), 1)
        for half in (deviations[:deltas], deviations[deltas:])
        for part in (half[:1], half[1:_COARSE], half[_COARSE:])
    ]
    slopes = near[:, deltas]
    return SoundCues(1.0, inside[:, 0].mean(), near[:, 0].min(), until[-1, 0], slopes.min(), slopes.max(), *ranges)


def _of_sequence(frames: np.ndarray, heard: Heard, sizes: Sequence[int]) -> Tensor:
    present, _, score, best, *_ = frames
    excess = np.where(present > 0, np.maximum(best - score - _SLACK, 0), 0)
    ends = [0, *(segment.end for segment in heard.segments)]
    starts = [*(segment.start for segment in heard.segments), len(heard.columns)]
    pauses = [excess[end:start].sum() for end, start in zip(ends, starts, strict=True)]
    cues = [
        _of_word(frames[:, start:end], sizes[word], pauses[index] + pauses[index + 1])
        for index, (word, start, end) in enumerate(heard.segments)
    ]
    return torch.from_numpy(np.array(cues, np.float32).reshape(-1, len(Cues._fields)))


def _of_word(frames: np.ndarray, states: int, unexplained: float) -> Cues:
    informed = frames[0] > 0
    present, column, score, best, rival, silence, mean, rank, posterior = (
        frames[:, informed] if informed.any() else frames
    )
    _, visit, stays = np.unique(column, return_inverse=True, return_counts=True)
    per_state, gap, lead, count = 1 / (stays[visit] * len(stays)), best - score, score - rival, len(score)
    stretch = np.full(min(_STRETCH, count), 1 / min(_STRETCH, count))
    sure, duration = min(max(posterior.max(), _SUREST), 1 - _SUREST), math.log(count / states / 2)
    return Cues(
        odds=math.log(sure / (1 - sure)),
        score=score.sum() / count,
        worst_score=np.convolve(score, stretch, "valid").min(),
        gap=gap.sum() / count,
        gap_per_state=gap @ per_state,
        worst_gap=np.convolve(gap, stretch, "valid").max(),
        lead=lead.sum() / count,
        lead_per_state=lead @ per_state,
        rank=rank.sum() / count,
        over_silence=(score - silence).sum() / count,
        best_over_silence=(best - silence).sum() / count,
        spread=(best - mean).sum() / count,
        unexplained=unexplained / count,
        duration=duration,
        odd_duration=abs(duration),
        visited=len(stays) / states,
        longest_stay=stays.max() / count,
        streams=present.sum() / count,
    )
