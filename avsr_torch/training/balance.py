"""Compares versions of a fusion by their errors."""

from collections.abc import Sequence

import torch
from torch import Tensor

from avsr_torch.errors import InputError
from avsr_torch.fusion import ProductHMM, WeightedProduct
from avsr_torch.recognition import Recognizer
from avsr_torch.recognition.fusion import Fusion
from avsr_torch.recognition.scoring import Scores
from avsr_torch.training.data.examples import Batch
from avsr_torch.training.modules.base import count_errors


def with_audio_weight(fusion: Fusion, weight: float) -> Fusion:
    """A copy of the "weighted" or "async" fusion that gives the sound `weight`, and the other stream `1 - weight`.

    Where neither stream is named "audio", the first stands in for it.
    """
    rule = fusion.rule
    if not isinstance(rule, WeightedProduct | ProductHMM) or len(rule.weights) != 2:
        raise InputError(f"expected a weighted product of two streams, got {type(rule).__name__} of {fusion.streams}")
    if not 0 <= weight <= 1:
        raise InputError(f"the audio weight must be from 0 to 1, got {weight!r}")
    audio = "audio" if "audio" in rule.weights else next(iter(rule.weights))
    weights = {name: float(weight if name == audio else 1 - weight) for name in rule.weights}
    copy = rule.reweighted(weights) if isinstance(rule, ProductHMM) else WeightedProduct(weights, rule.dims)
    return Fusion(copy, fusion.scale, fusion.word_penalty, lm_weight=fusion.lm_weight)


def word_errors(model: Recognizer, batch: Batch, scores: Scores, fusions: Sequence[Fusion]) -> Tensor:
    """`[clips, fusions]`: the number of errors on each clip of the batch, before rejection."""
    found = ([each.text for each in model.pipeline(fusion).read(scores)] for fusion in fusions)
    return torch.tensor([list(map(count_errors, batch.transcripts, texts)) for texts in found]).T
