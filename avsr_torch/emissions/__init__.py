"""Emission models: modules that turn features [B, T, ...] into scores [B, T, P]."""

from avsr_torch.emissions.categorical import Categorical
from avsr_torch.emissions.gaussian import GaussianMixture
from avsr_torch.emissions.neural import NeuralEmissions
from avsr_torch.emissions.neural_networks import Ensemble, PictureNetwork, TemporalNetwork
from avsr_torch.emissions.tied import TiedEmissions
from avsr_torch.hmm import Emissions

__all__ = [
    "Categorical",
    "Emissions",
    "Ensemble",
    "GaussianMixture",
    "NeuralEmissions",
    "PictureNetwork",
    "TemporalNetwork",
    "TiedEmissions",
]
