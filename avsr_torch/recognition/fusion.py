"""From the streams' scores to the scores that the decoder reads."""

from collections.abc import Callable, Hashable, Mapping
from statistics import mean
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from avsr_torch.fusion import FusionRule, ProductHMM
from avsr_torch.hmm import Graph
from avsr_torch.language import SubwordModels
from avsr_torch.language.subwords.graphs import SubwordGraphs
from avsr_torch.language.subwords.models import AnyWordModels
from avsr_torch.language.subwords.tying import Tying
from avsr_torch.recognition.cache import cached
from avsr_torch.recognition.confidence import Confidence
from avsr_torch.recognition.scoring import Scores

T = TypeVar("T")

_SILENCE_WITHOUT_EVIDENCE = 1.0  # nats a frame: where nothing is heard or seen, no word is made up


class Fusion(nn.Module):
    """A score rule, and how it is balanced against the transitions and the language.

    Args:
        rule: a `FusionRule`, or a `ProductHMM`, which brings its own graphs of the words, or else of their units.
        scale: multiplies the rule's scores.
        word_penalty: nats that each word costs.
        confidence: as training calibrates it. Without one, an uncalibrated `Confidence` is used.
        lm_weight: multiplies an n-gram model's log probabilities, in units of `lm_unit`. None takes a usual one.
    """

    def __init__(
        self,
        rule: FusionRule,
        scale: float = 1.0,
        word_penalty: float = 0.0,
        confidence: Confidence | None = None,
        lm_weight: float | None = None,
    ) -> None:
        super().__init__()
        self.rule: Any = rule
        self.scale, self.word_penalty, self.confidence, self.lm_weight = scale, word_penalty, confidence, lm_weight
        self.streams: tuple[str, ...] = tuple(rule.streams)

    def forward(self, scores: Scores, words: AnyWordModels) -> Tensor:
        """Scores `[B, T, P]` for `graphs(words)`."""
        if not isinstance(self.rule, ProductHMM):
            fused = self.rule(scores.scores, scores.valid) * self.scale  # a copy, since a rule may return its input
        else:
            fused = self.rule.joined(scores.scores, scores.valid, self.tuples(words))
            fused = fused if self.scale == 1 else fused.mul_(self.scale)
        fused[..., self.silence(words)] += _SILENCE_WITHOUT_EVIDENCE * ~self.informed(scores).unsqueeze(-1)
        return fused

    @property
    def lm_unit(self) -> float:
        """How large the fused scores are beside one stream's. A rule that has `dims` divides by them."""
        dims = getattr(self.rule, "dims", None)
        return self.scale / (mean(dims.values()) if isinstance(dims, Mapping) else 1)

    def informed(self, scores: Scores) -> Tensor:
        """`[B, T]`: the frames on which any of the rule's streams is valid."""
        return torch.stack([scores.valid[name] for name in self.streams]).any(0)

    def graphs(self, words: AnyWordModels, own: Mapping[str, Mapping[str, Graph]] | None = None) -> dict[str, Graph]:
        """The word graphs that read the fused scores. `own` is as in `ProductHMM.graphs`."""
        if not isinstance(self.rule, ProductHMM):
            return words.graphs()
        if not isinstance(words, SubwordModels):
            return self.rule.graphs(own)
        return SubwordGraphs(self.rule.graphs(own), self.tying(words), words.speller, words.added)

    def kept(self, words: AnyWordModels, language: object, key: Hashable, build: Callable[[], T]) -> T:
        """`build()`, which may depend only on `graphs(words)`, `language` and `key`."""
        if not isinstance(self.rule, ProductHMM):
            return cached(words, language, key, build)
        return cached(self.rule, language, (key, words.speller if isinstance(words, SubwordModels) else None), build)

    def sizes(self, words: AnyWordModels) -> list[int]:
        """How many of the fused scores' columns each word or unit has, and then silence if there is any."""
        if isinstance(words, SubwordModels):
            return self.tying(words).sizes
        return self._product_sizes() if isinstance(self.rule, ProductHMM) else words.sizes

    def silence(self, words: AnyWordModels) -> slice:
        """The columns of silence."""
        sizes = self.sizes(words)
        return slice(sum(sizes[:-1] if words.silence_states else sizes), sum(sizes))

    def tying(self, words: SubwordModels) -> Tying:
        """That of the fused scores' columns."""
        return self._in_context(words)[0] if isinstance(self.rule, ProductHMM) else words.tying

    def tuples(self, words: AnyWordModels) -> Tensor:
        """`[P, streams]`: the streams' columns that each column of a product HMM joins."""
        return self._in_context(words)[1] if isinstance(words, SubwordModels) else self.rule.current_columns()

    def _product_sizes(self) -> list[int]:
        return [span.stop - span.start for span in map(self.rule.word_columns, self.rule.vocabulary)]

    def _in_context(self, words: SubwordModels) -> tuple[Tying, Tensor]:
        def build() -> tuple[Tying, Tensor]:
            columns = self.rule.current_columns()
            units = zip(columns.cpu().split(self._product_sizes()), words.units.first_columns, strict=True)
            tying, tuples = words.tying.product([(own - first).numpy() for own, first in units])
            return tying, tuples.to(columns.device)

        return cached(self.rule, words.tying, "in context", build)
