"""Rules that combine any number of named streams.

A score rule is an `nn.Module` that maps `{name: scores [B, T, P]}`, and optionally `{name: valid [B, T]}`, to one
tensor of scores `[B, T, P]`. Its attribute `streams` names the streams that it reads. A frame that is not valid gives
no evidence, whatever its scores hold, and neither does a stream that is absent.
"""

from avsr_torch.fusion.adaptive import AdaptiveFusion, StreamGate
from avsr_torch.fusion.concatenation import ConcatenatedStream, Concatenation
from avsr_torch.fusion.posterior import MaxStreamPosterior
from avsr_torch.fusion.product import SingleStream, WeightedProduct
from avsr_torch.fusion.product_hmm import ProductHMM
from avsr_torch.fusion.weighting import FrameWeightedProduct, SnrWeighting

__all__ = [
    "AdaptiveFusion",
    "ConcatenatedStream",
    "Concatenation",
    "FrameWeightedProduct",
    "MaxStreamPosterior",
    "ProductHMM",
    "SingleStream",
    "SnrWeighting",
    "StreamGate",
    "WeightedProduct",
]
