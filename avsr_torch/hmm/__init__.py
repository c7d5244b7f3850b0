"""The HMM engine."""

from avsr_torch.hmm import topologies
from avsr_torch.hmm.alignment import Alignment, Span, align, minimum_frames
from avsr_torch.hmm.chunks import Carry, backtrace, forward, viterbi_forward
from avsr_torch.hmm.em import expectations
from avsr_torch.hmm.em_report import FitReport
from avsr_torch.hmm.functional import BestPath, arc_labels, log_likelihood, posteriors, viterbi
from avsr_torch.hmm.graph import Graph
from avsr_torch.hmm.labels import CRF, conditional_log_likelihood, constrain
from avsr_torch.hmm.mmi import LatticeFreeMMI
from avsr_torch.hmm.model import HMM
from avsr_torch.hmm.modules import LogLikelihood, Posteriors, Viterbi
from avsr_torch.hmm.protocols import EMEmissions, Emissions, GenerativeEmissions, InitializableEmissions
from avsr_torch.hmm.sampling import sample_paths
from avsr_torch.hmm.streaming import Filter, FixedLagViterbi

__all__ = [
    "CRF",
    "HMM",
    "Alignment",
    "BestPath",
    "Carry",
    "EMEmissions",
    "Emissions",
    "Filter",
    "FitReport",
    "FixedLagViterbi",
    "GenerativeEmissions",
    "Graph",
    "InitializableEmissions",
    "LatticeFreeMMI",
    "LogLikelihood",
    "Posteriors",
    "Span",
    "Viterbi",
    "align",
    "arc_labels",
    "backtrace",
    "conditional_log_likelihood",
    "constrain",
    "expectations",
    "forward",
    "log_likelihood",
    "minimum_frames",
    "posteriors",
    "sample_paths",
    "topologies",
    "viterbi",
    "viterbi_forward",
]
