"""Emission models: modules that turn features [B, T, ...] into scores [B, T, P]."""

from avsr_torch.emissions.categorical import Categorical
from avsr_torch.emissions.gaussian import GaussianMixture

__all__ = ["Categorical", "GaussianMixture"]
