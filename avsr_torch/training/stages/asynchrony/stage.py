"""The stage that adds the fusion "async": a product HMM, with its asynchrony learned and its unused pairs pruned."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from avsr_torch.errors import InputError
from avsr_torch.fusion import ProductHMM, WeightedProduct
from avsr_torch.language import WordModels
from avsr_torch.language.lexicon import SILENCE
from avsr_torch.recognition import Recognizer
from avsr_torch.recognition.fusion import Fusion
from avsr_torch.training.stages.asynchrony.own_models import OwnModel, start_own_models
from avsr_torch.training.stages.asynchrony.passes import ProductPasses
from avsr_torch.training.stages.context import Context

log = logging.getLogger(__name__)

_WEIGHTS = 0.7, 0.3


@dataclass
class Asynchrony:
    """See `conf/stages/asynchrony.yaml`."""

    weights: Mapping[str, float] | None = None
    max_lag: int | None = 3
    silence_alone: bool = True
    learn: bool = True
    prune: float | None = 0.05
    own: Mapping[str, Mapping[str, Any]] | None = None

    def __post_init__(self) -> None:
        if self.max_lag is not None and not (type(self.max_lag) is int and self.max_lag >= 0):
            raise InputError(
                f"stages.asynchrony.max_lag must be null or a whole number from 0 up, got {self.max_lag!r}"
            )
        if self.prune is not None and not (isinstance(self.prune, int | float) and self.prune >= 0):
            raise InputError(f"stages.asynchrony.prune must be null or a number from 0 up, got {self.prune!r}")
        if self.weights is not None and not (
            isinstance(self.weights, Mapping)
            and len(self.weights) > 1
            and all(isinstance(weight, int | float) and weight > 0 for weight in self.weights.values())
        ):
            raise InputError(f"stages.asynchrony.weights must map two or more streams to over 0, got {self.weights!r}")
        self._own = {name: OwnModel(**settings) for name, settings in (self.own or {}).items()}

    def fusions(self, streams: Sequence[str]) -> Sequence[str]:
        return ["async"] if len(streams) > 1 else []

    def __call__(self, context: Context) -> Context:
        model = context.model
        streams = sorted(context.scored_streams, key=lambda name: name != "audio")
        if self.weights is None and len(streams) != 2:
            if len(streams) > 2:
                log.warning(
                    "No fusion async: a product HMM of %d streams has many states. To train one, name two or more "
                    "streams and their weights, as in '+stages.asynchrony.weights={%s:0.5,%s:0.5}'",
                    len(streams),
                    *streams[:2],
                )
            return context
        synchronous, scales = _as_weighted(model, streams)
        weights = self.weights or synchronous or dict(zip(streams, _WEIGHTS, strict=True))
        _check_streams("weights", weights, streams)
        # An experiment's file names these two, whatever the manifest's streams are.
        own = {name: each for name, each in self._own.items() if name in streams or name not in ("audio", "video")}
        _check_streams("own", own, list(weights))
        if absent := [name for name in self._own if name not in own]:
            log.warning("Left out of stages.asynchrony.own, as the model has no such stream: %s", ", ".join(absent))
        examples = [example for example in context.train if example.usable >= set(weights)]
        if not examples:
            log.warning("No training clip has all of %s, so the model gets no fusion async", ", ".join(weights))
            return context

        # Over phones or letters, the streams meet at the ends of each of those.
        whole, chains = isinstance(model.words, WordModels), getattr(model.words, "units", model.words)
        own_words, reads = start_own_models(context, examples, weights, own)
        silence = SILENCE if self.silence_alone and whole and model.words.silence_states else None
        models = {name: own_words.get(name, chains) for name in weights}
        product = ProductHMM(models, weights, self.max_lag, silence, reads=reads, scales=scales)
        model.add_fusion("async", Fusion(product))
        passes = ProductPasses(context, examples, model.fusions["async"])
        if own:
            passes.reestimate({name: each.mixtures for name, each in own.items()})
        if self.learn or self.prune is not None:
            counts = passes.arc_counts()
            if self.prune is not None:
                product.prune(counts, self.prune)
            if self.learn:
                product.update(counts)
        return context


def _as_weighted(model: Recognizer, streams: Sequence[str]) -> tuple[dict[str, float], dict[str, float]]:
    """The weights and the scales of the fusion "weighted", so that the two fusions differ only in their asynchrony."""
    fusion = dict(model.fusions.items()).get("weighted")
    if fusion is None or not isinstance(rule := fusion.rule, WeightedProduct) or set(rule.weights) != set(streams):
        return {}, {}
    scales = {name: fusion.scale / (rule.dims[name] if rule.dims else 1) for name in streams}
    return rule.weights if all(rule.weights.values()) else {}, scales


def _check_streams(setting: str, given: Mapping[str, Any], streams: Sequence[str]) -> None:
    if unknown := [name for name in given if name not in streams]:
        raise InputError(f"stages.asynchrony.{setting} names {unknown[0]!r}, but the streams are {', '.join(streams)}")
