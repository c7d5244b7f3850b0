"""The emission model of sound that has heard noise and echo."""

import torch
from torch import Tensor

from avsr_torch.emissions import GaussianMixture

BACKGROUNDS = 4


class RobustMixture(GaussianMixture):
    """Gaussian mixtures whose last `silence` states may also be any steady noise, which `background` models.

    The colour of a noise moves all features together, so that has full covariances. Where states have few Gaussians,
    a word's first or last state would otherwise fit a long pause better than silence does. Where they have many, it
    only swallows words in loud noise, and `silence` should be 0.
    """

    def __init__(self, num_states: int, dim: int, mixtures: int, silence: int) -> None:
        super().__init__(num_states, dim, mixtures)
        self.silence, self.background = silence, GaussianMixture(1, dim, BACKGROUNDS, "full")

    def forward(self, features: Tensor, columns: Tensor | None = None) -> Tensor:
        scores = super().forward(features, columns)
        if not self.silence:
            return scores
        background, first = self.background(features), self.num_states - self.silence
        if columns is None:
            return torch.cat([scores[..., :first], scores[..., first:].logaddexp(background)], 2)
        return torch.where(columns[:, None] >= first, scores.logaddexp(background), scores)
