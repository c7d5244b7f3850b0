"""The loss of sequence training: each clip's transcript against all that the grammar allows."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from torch import Tensor

from avsr_torch.hmm import LatticeFreeMMI
from avsr_torch.language import Grammar, Lexicon
from avsr_torch.training.alignment import transcript_grammar


class SentenceLoss:
    """Lattice-free MMI under `grammar`, differentiable in the scores and in the weights of `lexicon`."""

    def __init__(self, lexicon: Lexicon, grammar: Grammar, scale: float) -> None:
        self._lexicon, self._grammar, self._mmi = lexicon, grammar, LatticeFreeMMI(scale)
        self._denominator = lexicon.expand(grammar).graph
        self._arcs = defaultdict(list)
        for arc in grammar.arcs:
            self._arcs[arc.source, arc.word].append(arc)

    def __call__(self, scores: Tensor, transcripts: Sequence[Sequence[str]], lengths: Tensor) -> Tensor:
        """-log p(transcript | frames) [B] for scores [B, T, P]; 0 where the transcript does not fit."""
        said = self._lexicon.expand_each([self._weighted(words) for words in transcripts])
        return self._mmi(scores, said.graph, self._denominator, lengths, said.columns)

    def _weighted(self, words: Sequence[str]) -> Grammar:
        """The grammar of `words` alone, which gives them the probability that the whole grammar does."""
        reached = {0: 0.0}
        for word in words:
            before, reached = reached, defaultdict(lambda: -math.inf)
            for node, log_weight in before.items():
                for arc in self._arcs[node, word]:
                    reached[arc.target] = np.logaddexp(reached[arc.target], log_weight + arc.log_weight)
        total = np.logaddexp.reduce([value + self._grammar.log_final[node] for node, value in reached.items()])
        return replace(transcript_grammar(words), log_final=(*[-math.inf] * len(words), float(total)))
