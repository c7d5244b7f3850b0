"""Balances each fusion's scores against the transitions and the grammar, on held-out clips."""

from collections.abc import Mapping, Sequence, Set
from functools import lru_cache
from itertools import product

import jiwer
import torch
from torch import Tensor, nn

from avsr_torch.data.corpora.manifest import Utterance
from avsr_torch.errors import InputError
from avsr_torch.fusion import ProductHMM, WeightedProduct
from avsr_torch.recognition import Recognizer
from avsr_torch.recognition.decoding import Fusion
from avsr_torch.recognition.scoring import Scores
from avsr_torch.training.data.corpus import Batch, Corpus, Example
from avsr_torch.training.running.runner import Runner, Statistics
from avsr_torch.training.stages.cross_fitting import CrossFitting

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
    """`[clips, fusions]`: the number of errors on each clip of the batch, before rejection."""
    said = [" ".join(example.words) for example in batch.examples]
    found = ([each.text for each in model.hypotheses(scores, fusion)] for fusion in fusions)
    return torch.tensor([list(map(_errors, said, texts)) for texts in found]).T


@lru_cache(maxsize=2**12)  # most fusions find the same words
def _errors(said: str, found: str) -> int:
    counts = jiwer.process_words(said, found)
    return counts.substitutions + counts.deletions + counts.insertions


def balance(
    model: Recognizer, corpus: Corpus, examples: Sequence[Example], runner: Runner, cross_fitting: CrossFitting
) -> dict[str, float]:
    """Give each fusion the scale and word penalty with the fewest errors, and return cross-fitted word error rates."""

    def errors_on(half: Set[Utterance], stand_ins: Mapping[str, Fusion]) -> Statistics:
        fusions = dict(model.fusions.items()) | dict(stand_ins)
        streams = {name for each in fusions.values() for name in each.streams}
        candidates = {name: _candidates(fusion) for name, fusion in fusions.items()}

        def collect(batch: Batch) -> Statistics:
            scores = model.scorer(batch.observations, streams)
            return {name: word_errors(model, batch, scores, each).sum(0) for name, each in candidates.items()}

        batches = corpus.batches([each for each in examples if each.utterance in half], model.streams)
        modules = nn.ModuleList([model, *stand_ins.values()])
        none = {name: torch.zeros(len(each), dtype=torch.long) for name, each in candidates.items()}
        return runner.total("balancing on held-out clips", modules, batches, collect) or none

    first, second = map(errors_on, cross_fitting.halves, cross_fitting.stand_ins)
    words, rates = sum(len(example.words) for example in examples), {}
    for name, fusion in model.fusions.items():
        best = _candidates(fusion)[(first[name] + second[name]).argmin()]
        fusion.scale, fusion.word_penalty = best.scale, best.word_penalty
        rates[name] = int(first[name][second[name].argmin()] + second[name][first[name].argmin()]) / words
    return rates


def _candidates(fusion: Fusion) -> list[Fusion]:
    settings = product(_SCALES, dict.fromkeys([fusion.word_penalty, *_PENALTIES]))
    return [Fusion(fusion.rule, fusion.scale * scale, penalty * scale) for scale, penalty in settings]
