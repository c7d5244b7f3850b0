"""The inference functions as modules, for models that choose their parts by config or watch them with hooks."""

from torch import Tensor, nn

from avsr_torch.hmm.batch import Lengths
from avsr_torch.hmm.functional import BestPath, log_likelihood, posteriors, viterbi
from avsr_torch.hmm.graph import Graph


class LogLikelihood(nn.Module):
    """See `log_likelihood`."""

    def forward(self, scores: Tensor, graph: Graph, lengths: Lengths = None) -> Tensor:
        return log_likelihood(scores, graph, lengths)


class Posteriors(nn.Module):
    """See `posteriors`."""

    def forward(self, scores: Tensor, graph: Graph, lengths: Lengths = None) -> Tensor:
        return posteriors(scores, graph, lengths)


class Viterbi(nn.Module):
    """See `viterbi`."""

    def forward(self, scores: Tensor, graph: Graph, lengths: Lengths = None) -> BestPath:
        return viterbi(scores, graph, lengths)
