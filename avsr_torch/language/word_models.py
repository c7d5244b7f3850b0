"""Whole-word left-to-right models."""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate

import torch
from torch import Tensor, nn

from avsr_torch.hmm import Graph
from avsr_torch.language.lexicon import SILENCE, Lexicon

_FIRST_GUESS = (0.7, 0.29, 0.01)  # stay, advance, skip
_FIRST_GUESS_IN_SILENCE = (0.9, 0.09, 0.01)
_PRIOR_COUNT = 1.0  # keeps a move that training never saw possible


class WordModels(nn.Module):
    """A chain of states for each word and for silence. Every state has a score column of its own, silence's last.

    A state stays, advances, or with `skips` jumps over the next one. Advancing from a chain's last state leaves it.

    Args:
        states: the number of states of each word.
        silence_states: 0 for no silence model.
        skips: lets a word be spoken in about half as many frames as it has states.
    """

    moves: Tensor

    def __init__(self, states: Mapping[str, int], silence_states: int = 3, skips: bool = True) -> None:
        super().__init__()
        if not states or min(states.values()) < 1 or silence_states < 0:
            raise ValueError(f"expected at least one word and one state a word, got {dict(states)}")
        self.states, self.silence_states, self.skips = dict(states), silence_states, skips
        self.vocabulary = tuple(states)
        self.sizes = [*states.values(), *([silence_states] if silence_states else [])]
        self.first_columns = [0, *accumulate(self.sizes)]
        self.num_columns = self.first_columns.pop()
        moves = [[True, True, skips and state + 2 < size] for size in self.sizes for state in range(size)]
        self.register_buffer("moves", torch.tensor(moves), persistent=False)
        guesses = [_FIRST_GUESS] * (self.num_columns - silence_states) + [_FIRST_GUESS_IN_SILENCE] * silence_states
        self.transition_logits = nn.Parameter(torch.tensor(guesses).log())

    @property
    def log_transitions(self) -> Tensor:
        """`[P, 3]`: the log probabilities of staying, advancing and skipping."""
        return self.transition_logits.masked_fill(~self.moves, -math.inf).log_softmax(1)

    def graphs(self, log_transitions: Tensor | None = None) -> dict[str, Graph]:
        """Each word's graph, then any `SILENCE`. They are differentiable in `log_transitions`, by default their own."""
        rows = (self.log_transitions if log_transitions is None else log_transitions).split(self.sizes)
        graphs = [self._chain(weights, first) for weights, first in zip(rows, self.first_columns, strict=True)]
        return dict(zip([*self.vocabulary, SILENCE], graphs, strict=False))

    def lexicon(self, log_transitions: Tensor | None = None) -> Lexicon:
        """The `graphs`, ready for a grammar."""
        return Lexicon(self.graphs(log_transitions))

    def missing(self, words: Iterable[str]) -> list[str]:
        """Those of the words that have no model."""
        return [word for word in words if word not in self.states]

    def chains_of(self, word: str) -> Sequence[int]:
        """The places in `sizes` of the word's chains. It has one."""
        return [self.vocabulary.index(word)]

    def length(self, word: str) -> int:
        """Its states."""
        return self.states[word]

    def shortest(self, words: Iterable[str]) -> int:
        """The fewest frames that can hold `words`, or silence alone if there are none."""
        sizes = [self.states[word] for word in words] or [self.silence_states]
        return sum(size // 2 + 1 if self.skips else size for size in sizes)

    @torch.no_grad()
    def update(self, counts: Tensor) -> None:
        """The M-step, from expected counts `[P, 3]`: the likelihood's gradient in `log_transitions`.

        A chain that has no counts keeps its transitions.
        """
        visited = torch.cat([chain.any().expand(len(chain), 1) for chain in counts.split(self.sizes)])
        updated = (counts + _PRIOR_COUNT * counts.new_tensor(_FIRST_GUESS)).log()
        self.transition_logits.copy_(updated.where(visited, self.transition_logits.to(updated)))

    def _chain(self, log_transitions: Tensor, first_column: int) -> Graph:
        size, device = len(log_transitions), log_transitions.device
        arcs = [(state, move) for state in range(size) for move in range(3 if self.skips else 2) if state + move < size]
        source, move = torch.tensor(arcs, device=device).T
        states = torch.arange(size, device=device)
        return Graph.from_arcs(
            source,
            source + move,
            log_transitions[source, move],
            log_transitions.new_zeros(size).masked_fill(states > 0, -math.inf),
            log_transitions[:, 1].masked_fill(states < size - 1, -math.inf),
            columns=first_column + states,
        )
