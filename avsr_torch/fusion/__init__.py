"""Rules that combine any number of named streams. `FusionRule` says what one of your own must have."""

from avsr_torch.fusion.adaptive import AdaptiveFusion, StreamGate
from avsr_torch.fusion.concatenation import ConcatenatedStream, Concatenation
from avsr_torch.fusion.posterior import MaxStreamPosterior
from avsr_torch.fusion.product import SingleStream, WeightedProduct
from avsr_torch.fusion.product_hmm import ProductHMM
from avsr_torch.fusion.protocols import FusionRule, Weighting
from avsr_torch.fusion.weighting import FrameWeightedProduct, SnrWeighting

__all__ = [
    "AdaptiveFusion",
    "ConcatenatedStream",
    "Concatenation",
    "FrameWeightedProduct",
    "FusionRule",
    "MaxStreamPosterior",
    "ProductHMM",
    "SingleStream",
    "SnrWeighting",
    "StreamGate",
    "WeightedProduct",
    "Weighting",
]
