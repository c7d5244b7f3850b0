"""Balances each fusion's scores against the transitions and the grammar, on held-out clips."""

from collections.abc import Sequence
from itertools import product

import jiwer
import torch
from torch import Tensor

from avsr_torch.errors import InputError
from avsr_torch.fusion import ProductHMM, WeightedProduct
from avsr_torch.recognition import Recognizer
from avsr_torch.recognition.decoding import Fusion
from avsr_torch.recognition.scoring import Scores
from avsr_torch.training.corpus import Batch, Corpus, Example
from avsr_torch.training.passes import Runner, Statistics

# Of settings that tie, the first wins, and those that a fusion has already come first.
_SCALES = (1.0, 0.5, 2.0, 0.25)
_PENALTIES = (0.0, 10.0, 30.0, 100.0)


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
    return Fusion(copy, fusion.scale, fusion.word_penalty)


def word_errors(model: Recognizer, batch: Batch, scores: Scores, fusions: Sequence[Fusion]) -> Tensor:
    """The number of errors that each of `fusions` makes on the batch."""
    said = [" ".join(example.words) for example in batch.examples]
    counts = (jiwer.process_words(said, model.decode(scores, fusion)) for fusion in fusions)
    return torch.tensor([each.substitutions + each.deletions + each.insertions for each in counts])


def balance(model: Recognizer, corpus: Corpus, examples: Sequence[Example], runner: Runner) -> dict[str, float]:
    """Give each fusion the scale and word penalty with the fewest errors, and return the word error rates."""
    candidates = {
        name: [
            Fusion(fusion.rule, fusion.scale * scale, penalty * scale)
            for scale, penalty in product(_SCALES, dict.fromkeys([fusion.word_penalty, *_PENALTIES]))
        ]
        for name, fusion in model.fusions.items()
    }

    def collect(batch: Batch) -> Statistics:
        scores = model.scorer(batch.observations, {name for each in model.fusions.values() for name in each.streams})
        return {name: word_errors(model, batch, scores, fusions) for name, fusions in candidates.items()}

    errors = runner.total("balancing on held-out clips", model, corpus.batches(examples, model.streams), collect)
    words = sum(len(example.words) for example in examples)
    rates = {}
    for name, fusions in candidates.items():
        fewest, index = min((count, index) for index, count in enumerate(errors[name].tolist()))
        model.fusions[name].scale, model.fusions[name].word_penalty = fusions[index].scale, fusions[index].word_penalty
        rates[name] = fewest / words
    return rates
