"""From the streams' scores to words."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from avsr_torch.features.signal import FRAME_RATE
from avsr_torch.fusion import FusionRule, ProductHMM
from avsr_torch.hmm import viterbi
from avsr_torch.language import Grammar, Lexicon, Network, WordModels
from avsr_torch.language.lexicon import SILENCE
from avsr_torch.recognition.confidence import Confidence, Heard, SoundCues, is_steady, sound_cues, word_cues
from avsr_torch.recognition.scoring import Scores, features_name
from avsr_torch.recognition.timing import spoken_frames
from avsr_torch.recognition.transcript import Word

_SILENCE_WITHOUT_EVIDENCE = 1.0  # nats a frame: where nothing is heard or seen, no word is made up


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
        rule: a `FusionRule`, or a `ProductHMM`, which brings its own word graphs.
        scale: multiplies the rule's scores.
        word_penalty: nats that each word costs.
        confidence: as training calibrates it. Without one, a word's confidence is its posterior.
    """

    def __init__(
        self, rule: FusionRule, scale: float = 1.0, word_penalty: float = 0.0, confidence: Confidence | None = None
    ) -> None:
        super().__init__()
        self.rule: Any = rule
        self.scale, self.word_penalty, self.confidence = scale, word_penalty, confidence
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

    def owners(self, words: WordModels) -> Tensor:
        """`[P]`: the word of each column of the fused scores, as in `Segment`."""
        sizes = words.sizes
        if isinstance(self.rule, ProductHMM):
            spans = map(self.rule.word_columns, [*words.vocabulary, SILENCE][: len(sizes)])
            sizes = [span.stop - span.start for span in spans]
        return torch.repeat_interleave(torch.tensor(sizes)).to(words.moves.device)

    def cues(
        self, fused: Tensor, scores: Scores, heard: Sequence[Heard], network: Network, words: WordModels
    ) -> list[Tensor]:
        """What `confidence` reads of each sequence's words. `network` holds what else could have been said."""
        present = torch.stack([scores.valid[name] for name in self.streams]).float().mean(0)
        cues = word_cues(fused, present, heard, network, words, self.owners(words))
        if not (name := self._sound(scores)):
            return [nn.functional.pad(each, (0, len(SoundCues._fields))) for each in cues]
        sounds = sound_cues(scores.scores[features_name(name)], scores.valid[name], heard)
        for row in self._steady(scores, heard, name, alone=False):
            sounds[row].zero_()  # as if there were none, so that the picture is judged by itself
        return [torch.cat(pair, 1) for pair in zip(cues, sounds, strict=True)]

    def confidences(
        self, fused: Tensor, scores: Scores, heard: Sequence[Heard], network: Network, words: WordModels
    ) -> list[list[float]]:
        """For each sequence, the probability that each of its words is right."""
        cues = self.cues(fused, scores, heard, network, words)
        found = [(self.confidence(each) if self.confidence else each[:, 0].sigmoid()).tolist() for each in cues]
        if name := self._sound(scores):
            for row in self._steady(scores, heard, name, alone=True):
                found[row] = [0.0] * len(found[row])
        return found

    def _steady(self, scores: Scores, heard: Sequence[Heard], name: str, alone: bool) -> list[int]:
        """The sequences whose sound holds no speech, and is `alone` or else beside another stream."""
        features, others = scores.scores[features_name(name)], [scores.valid[n] for n in self.streams if n != name]
        return [
            row
            for row, each in enumerate(heard)
            if alone != any(valid[row].any() for valid in others)
            and is_steady(features[row], scores.valid[name][row], each)
        ]

    def _sound(self, scores: Scores) -> str | None:
        """The stream whose features come with its scores."""
        return next((name for name in self.streams if features_name(name) in scores.scores), None)


def best_paths(fused: Tensor, lengths: Tensor, network: Network, words: WordModels) -> list[Heard]:
    """Each sequence's best path. A sequence that has no path has no words."""
    path = viterbi(fused, network.graph, lengths)
    columns, frames = network.columns[path.states.long()].tolist(), (path.states >= 0).sum(1).tolist()
    return [
        Heard([segment for segment in segments if segment.word < len(words.vocabulary)], row[:length])
        for segments, row, length in zip(network.segments(path.states, path.labels), columns, frames, strict=True)
    ]


def timed_words(heard: Heard, confidences: Sequence[float], words: WordModels) -> tuple[Word, ...]:
    """One sequence's words, in seconds."""
    return tuple(
        Word(words.vocabulary[word], start / FRAME_RATE, end / FRAME_RATE, confidence)
        for (word, start, end), confidence in zip(spoken_frames(*heard), confidences, strict=True)
    )


def _same(first: Tensor, second: Tensor) -> bool:
    return (first.device, first.dtype) == (second.device, second.dtype) and torch.equal(first, second)
