"""Known labels, full or partial.

`labels` is either integers [B, T], the score column that each frame must read and negative where that is unknown, or
booleans [B, T, P], the columns that each frame may read.
"""

from math import inf

import torch
from torch import Tensor, nn

from avsr_torch.hmm.batch import Lengths
from avsr_torch.hmm.checks import as_indices, as_tensor, check_device, check_floating, check_range, check_shape
from avsr_torch.hmm.functional import BestPath, log_likelihood, posteriors, viterbi
from avsr_torch.hmm.graph import Graph
from avsr_torch.hmm.model_graph import LearnedGraph
from avsr_torch.hmm.model_inputs import frame_mask
from avsr_torch.hmm.tracking import can_inspect


def constrain(scores: Tensor, labels: Tensor, lengths: Lengths = None) -> Tensor:
    """Return scores [B, T, P] that are -inf wherever they contradict the labels. Any inference can then use them."""
    check_floating("scores", scores)
    check_shape("scores", scores, ("B", "T", "P"))
    labels = as_tensor(labels)
    check_device("labels", labels, "scores", scores.device)
    if labels.dtype == torch.bool:
        check_shape("boolean labels", labels, scores.shape)
        return scores.where(labels, -inf)
    labels = as_indices("labels", labels)
    check_shape("labels", labels, scores.shape[:2])
    # On a device, where a check would synchronise, a label that is too large matches no column and leaves no path.
    if can_inspect(labels) and can_inspect(inside := frame_mask(labels, lengths)):
        check_range("labels", labels.where(inside, 0).clamp(min=0), 0, scores.shape[2] - 1)
    labels = labels[..., None]
    return scores.where((labels == torch.arange(scores.shape[2], device=scores.device)) | (labels < 0), -inf)


def conditional_log_likelihood(scores: Tensor, graph: Graph, labels: Tensor, lengths: Lengths = None) -> Tensor:
    """Return log p(known labels | frames) [B], the objective of a CRF; -inf, with no gradient, if no path agrees."""
    agreeing = log_likelihood(constrain(scores, labels, lengths), graph, lengths)
    return agreeing - log_likelihood(scores, graph, lengths).masked_fill(agreeing == -inf, 0)


class CRF(LearnedGraph):
    """A linear-chain conditional random field over a network's scores [B, T, `num_states`].

    Its weights are `transition_logits` [from, to], `initial_logits` and `final_logits`, and are not normalised.

    >>> crf, scores = CRF(3), torch.zeros(1, 2, 3)
    >>> crf(scores, torch.tensor([[2, -1]])).exp().detach()
    tensor([0.3333])
    """

    def __init__(self, num_states: int) -> None:
        super().__init__(num_states)
        self.final_logits = nn.Parameter(torch.zeros(num_states))

    def graph(self) -> Graph:
        """The current weights as a graph, through which gradients reach the parameters."""
        return self._graph(self.transition_logits, self.initial_logits, self.final_logits)

    def forward(self, scores: Tensor, labels: Tensor, lengths: Lengths = None) -> Tensor:
        """Return log p(known labels | frames) [B]."""
        return conditional_log_likelihood(scores, self.graph(), labels, lengths)

    def posteriors(self, scores: Tensor, lengths: Lengths = None) -> Tensor:
        """Return each label's probability at each frame, [B, T, S]."""
        return posteriors(scores, self.graph(), lengths)

    def viterbi(self, scores: Tensor, lengths: Lengths = None) -> BestPath:
        """Return the best labelling, as `.states` [B, T]."""
        return viterbi(scores, self.graph(), lengths)
