"""How likely a recognised word is to be the one that was said: a logistic model of a few cues."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from avsr_torch.decoding.background import OTHER, QUIET
from avsr_torch.decoding.continuous import MARGIN, Utterance

_NEWTON_STEPS, _RIDGE = 25, 3.0
_LEAST = 0.01  # a word's confidence, as its utterance counts it: one misheard word must not reject a long sentence


class Cues(NamedTuple):
    """What is known of a word. Each of its states counts once, however long the path stays in it.

    A frame's *spread* is how far its best score lies above the mean one. Scores are measured in spreads, so the cues
    mean the same for any model, and in noise, which narrows all differences.
    """

    over_silence: float  # how much better its states fit than silence
    over_rivals: float  # how much better than the best state of any other word or unit
    haste: float  # the log of its frames for each state, where there are under two; otherwise 0
    surroundings: float  # the log of the spread in and around it, over the spread in it


# Fitted to held-out training clips of the digits, with unknown words and other sounds among them.
_WEIGHTS, _BIAS = Cues(13.3, 5.3, 4.7, -5.2), -1.7
_THRESHOLDS, _LENIENT_THRESHOLDS = (0.6, 0.8), (0.1, 0.3)


class Confidence(nn.Module):
    """`Cues` `[N, cues]` to probabilities `[N]`. It begins with weights that suit commands, and `fit` replaces them."""

    weights: Tensor
    bias: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("weights", torch.tensor(_WEIGHTS))
        self.register_buffer("bias", torch.tensor(_BIAS))

    def forward(self, cues: Tensor) -> Tensor:
        return ((cues.to(self.weights) * self.weights).sum(1) + self.bias).sigmoid()

    def fit(self, cues: Tensor, right: Tensor, counts: Tensor) -> None:
        """Maximum likelihood under a ridge, where each word is `right` or not, and stands for `counts` words."""
        values, right, counts = cues.double(), right.double(), counts.double()
        centre, size = values.mean(0), values.std(0, correction=0).clamp(min=0.01)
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


def uncalibrated_thresholds(commands: bool) -> tuple[float, float]:
    """The default threshold and the strict one for a `Confidence` that was not fitted.

    They are lenient unless the model is of the kind that its weights come from: brief `commands`, by sound alone.
    """
    return _THRESHOLDS if commands else _LENIENT_THRESHOLDS


def of_utterance(confidences: Sequence[float]) -> float:
    """The geometric mean of its words' confidences: one unknown word sinks a short command, and no long sentence."""
    floor = _LEAST if max(confidences, default=0) > _LEAST else 1e-30
    return math.exp(sum(math.log(max(each, floor)) for each in confidences) / max(len(confidences), 1))


def word_cues(utterance: Utterance, sizes: Sequence[int], states: Sequence[int]) -> Tensor:
    """`[words, cues]`, on the CPU. A word on frames without any evidence has cues of 0.

    Args:
        sizes: how many of the scores' columns each word or unit has, and then silence.
        states: the length of each of the utterance's words' models.
    """
    every = utterance.scores.float().numpy(force=True)
    scores, informed, firsts = every[:, :QUIET], np.isfinite(every[:, OTHER]), np.cumsum([0, *sizes[:-1]])
    possible = np.isfinite(scores)
    mean = scores.sum(1, where=possible) / possible.sum(1).clip(min=1)
    by_word = np.maximum.reduceat(scores, firsts, axis=1)
    spread = (by_word.max(1) - mean).clip(min=1e-6)
    cues = np.zeros((len(states), len(Cues._fields)), np.float32)
    for row, ((_, start, end, _), size) in enumerate(zip(utterance.words, states, strict=True)):
        if not len(frames := start + np.flatnonzero(informed[start:end])):
            continue
        columns, near = utterance.columns[frames], slice(max(start - MARGIN, 0), end + MARGIN)
        _, visit, stays = np.unique(columns, return_inverse=True, return_counts=True)
        shares, unit = 1 / (stays[visit] * len(stays)), spread[frames].mean()
        own = scores[frames, columns]
        others = np.arange(len(firsts)) != firsts.searchsorted(columns, "right")[:, None] - 1
        rivals = by_word[frames].max(1, where=others, initial=-np.inf)
        silence, rivals = (np.where(np.isfinite(x), x, mean[frames]) for x in (every[frames, QUIET], rivals))
        cues[row] = Cues(
            over_silence=shares @ (own - silence) / unit,
            over_rivals=shares @ (own - rivals) / unit,
            haste=min(math.log(len(frames) / size / 2), 0),
            surroundings=math.log(spread[near][informed[near]].mean() / unit),
        )
    return torch.from_numpy(cues)
