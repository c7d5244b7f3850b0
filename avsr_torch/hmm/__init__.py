"""The HMM engine."""

from avsr_torch.hmm.chunks import Carry, backtrace, forward, viterbi_forward
from avsr_torch.hmm.functional import BestPath, arc_labels, log_likelihood, posteriors, viterbi
from avsr_torch.hmm.graph import Graph
from avsr_torch.hmm.modules import LogLikelihood, Posteriors, Viterbi

__all__ = [
    "BestPath",
    "Carry",
    "Graph",
    "LogLikelihood",
    "Posteriors",
    "Viterbi",
    "arc_labels",
    "backtrace",
    "forward",
    "log_likelihood",
    "posteriors",
    "viterbi",
    "viterbi_forward",
]
