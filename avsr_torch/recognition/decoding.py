"""From the streams' scores to words."""

from typing import Any

import torch
from torch import Tensor, nn

from avsr_torch.features.signal import FRAME_RATE
from avsr_torch.fusion import ProductHMM
from avsr_torch.hmm import posteriors, viterbi
from avsr_torch.language import Grammar, Lexicon, Network, Segment, WordModels
from avsr_torch.language.lexicon import SILENCE
from avsr_torch.recognition.scoring import Scores
from avsr_torch.recognition.transcript import Word

_SILENCE_WITHOUT_EVIDENCE = 1.0  # nats a frame: where nothing is heard or seen, no word is made up
_TEMPER = 0.1  # frames are scored as if independent, which makes untempered posteriors all 0 or 1


class Networks:
    """Expands a grammar over the `graphs()` of a module, and does so again only after one of the two has changed."""

    def __init__(self) -> None:
        self._expanded: dict[float, tuple[Grammar, list[Tensor], Network]] = {}

    @torch.no_grad()
    def __call__(self, models: WordModels | ProductHMM, grammar: Grammar, word_penalty: float) -> Network:
        state = [*models.parameters(), *models.buffers()]
        known, seen, network = self._expanded.get(word_penalty, (None, [], None))
        if network is None or known is not grammar or len(seen) != len(state) or not all(map(_same, seen, state)):
            network = Lexicon(models.graphs()).expand(grammar, word_penalty)
            self._expanded[word_penalty] = grammar, [tensor.clone() for tensor in state], network
        return network


class Fusion(nn.Module):
    """A score rule, and how it is balanced against the transitions and the grammar.

    Args:
        rule: a module as `avsr_torch.fusion` describes, or a `ProductHMM`, which brings its own word graphs.
        scale: multiplies the rule's scores.
        word_penalty: nats that each word costs.
    """

    def __init__(self, rule: Any, scale: float = 1.0, word_penalty: float = 0.0) -> None:
        super().__init__()
        self.rule, self.scale, self.word_penalty = rule, scale, word_penalty
        self.streams: tuple[str, ...] = tuple(rule.streams)
        self.networks = Networks()

    def forward(self, scores: Scores, words: WordModels) -> Tensor:
        """Scores `[B, T, P]` for the engine."""
        fused, silence = self.rule(scores.scores, scores.valid), slice(-words.silence_states, None)
        if not isinstance(self.rule, ProductHMM):
            fused = fused * self.scale  # a copy, since a rule may return its input
        elif self.scale != 1:
            fused *= self.scale
        if words.silence_states:
            if isinstance(self.rule, ProductHMM):
                silence = self.rule.word_columns(SILENCE)
            fused[..., silence] += _SILENCE_WITHOUT_EVIDENCE * ~self.informed(scores).unsqueeze(-1)
        return fused

    def informed(self, scores: Scores) -> Tensor:
        """`[B, T]`: the frames on which any of the rule's streams is valid."""
        return torch.stack([scores.valid[name] for name in self.streams]).any(0)


def best_words(fused: Tensor, lengths: Tensor, network: Network, words: WordModels) -> list[list[Segment]]:
    """The words on each sequence's best path, without silences. A sequence that has no path has none."""
    path = viterbi(fused, network.graph, lengths)
    found = network.segments(path.states, path.labels)
    return [[segment for segment in row if segment.word < len(words.vocabulary)] for row in found]


def timed_words(fused: Tensor, segments: list[Segment], network: Network, words: WordModels) -> tuple[Word, ...]:
    """One sequence's words in seconds. The confidence is the highest posterior that any of a word's frames gives it."""
    occupancy = posteriors(fused[None] * _TEMPER, network.graph)[0]
    return tuple(
        Word(
            words.vocabulary[word],
            start / FRAME_RATE,
            end / FRAME_RATE,
            min(float(occupancy[start:end, network.words == word].sum(1).max()), 1.0),
        )
        for word, start, end in segments
    )


def _same(first: Tensor, second: Tensor) -> bool:
    return (first.device, first.dtype) == (second.device, second.dtype) and torch.equal(first, second)
