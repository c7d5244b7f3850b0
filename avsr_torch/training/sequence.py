"""The loss of sequence training: each clip's transcript against all that could have been said."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from avsr_torch.hmm import Graph, LatticeFreeMMI
from avsr_torch.language import Grammar, Lexicon, Network
from avsr_torch.language.subwords.graphs import SubwordGraphs
from avsr_torch.training.alignment import transcript_grammar

_AT_ONCE = 64  # transcripts whose graphs are in memory together

Transcripts = Sequence[Sequence[str]]


def sentence_loss(
    graphs: Mapping[str, Graph], grammar: Grammar, transcripts: Transcripts, scale: float
) -> "SentenceLoss | UnitLoss":
    """The loss that suits the `graphs`. `transcripts` are all that it will be called with."""
    if isinstance(graphs, SubwordGraphs):
        return UnitLoss(graphs, transcripts, scale)
    return SentenceLoss(Lexicon(graphs), grammar, scale)


class UnitLoss:
    """Lattice-free MMI under a bigram of the units' tied states, which is counted in the graphs of `transcripts`.

    Its denominator has one state for each score column, whatever the vocabulary (Xiong et al., 2016), and it teaches
    nothing against a word that training lacks. Staying in a state is free.
    """

    def __init__(self, graphs: SubwordGraphs, transcripts: Transcripts, scale: float) -> None:
        self._graphs, self._mmi, silence = graphs, LatticeFreeMMI(scale), next(iter(graphs.values()))
        self._size = size = silence.structure.num_columns
        pairs = torch.arange(size, device=silence.device) * (size + 1)
        counts = torch.ones_like(pairs)
        for first in range(0, len(transcripts), _AT_ONCE):
            found = self._pairs(self._expanded(transcripts[first : first + _AT_ONCE]))
            pairs, places = torch.cat([pairs, found[found >= 0]]).unique(return_inverse=True)
            more = torch.cat([counts, counts.new_ones(len(places) - len(counts))])
            counts = torch.zeros_like(pairs).index_add_(0, places, more)
        source, target = pairs // size, pairs % size
        totals = counts.new_zeros(size).index_add_(0, source, counts * (source != target))
        self._known, self._log_weights = pairs, (counts / totals[source]).log().where(source != target, 0.0)
        self._denominator = Graph.from_arcs(source, target, self._log_weights, self._log_weights.new_zeros(size))

    def __call__(self, scores: Tensor, transcripts: Transcripts, lengths: Tensor) -> Tensor:
        """As that of `SentenceLoss`."""
        said = self._expanded(transcripts)
        arcs = torch.searchsorted(self._known, self._pairs(said)).clamp(max=len(self._known) - 1)
        ends = (each.masked_fill(each.isfinite(), 0.0) for each in (said.graph.log_initial, said.graph.log_final))
        numerator = said.graph.with_weights(self._log_weights[arcs], *ends)
        return self._mmi(scores, numerator, self._denominator, lengths, said.columns)

    @torch.no_grad()
    def _expanded(self, transcripts: Transcripts) -> Network:
        return self._graphs.expand_each(list(map(transcript_grammar, transcripts)))

    def _pairs(self, said: Network) -> Tensor:
        """`[B, A]`: one number for the columns at the two ends of each arc, or -1 for padding."""
        structure = said.graph.structure
        assert structure.columns is not None
        columns = said.columns.gather(1, structure.columns.long())
        source, target = (columns.gather(1, each.long().clamp(min=0)) for each in (structure.source, structure.target))
        return (source * self._size + target).masked_fill(structure.source < 0, -1)


class SentenceLoss:
    """Lattice-free MMI under `grammar`, differentiable in the scores and in the weights of `lexicon`."""

    def __init__(self, lexicon: Lexicon, grammar: Grammar, scale: float) -> None:
        self._lexicon, self._grammar, self._mmi = lexicon, grammar, LatticeFreeMMI(scale)
        self._denominator = lexicon.expand(grammar).graph
        self._arcs = defaultdict(list)
        for arc in grammar.arcs:
            self._arcs[arc.source, arc.word].append(arc)

    def __call__(self, scores: Tensor, transcripts: Transcripts, lengths: Tensor) -> Tensor:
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
