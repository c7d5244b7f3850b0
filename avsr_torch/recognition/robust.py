"""The emission model of sound that has heard noise and echo."""

import torch
from torch import Tensor, nn

from avsr_torch.emissions import GaussianMixture
from avsr_torch.features.projections import LDA

_OFFSETS = (-8, -4, 0, 4, 8)  # frames; a third of a word tells it from unknown ones far better than a moment does
_DISCRIMINANTS = 40
BACKGROUNDS = 4


class RobustMixture(GaussianMixture):
    """Gaussian mixtures over an LDA of neighbouring frames. The last `silence` states may also be any steady noise.

    The colour of a noise moves all features together, so that `background` has full covariances.

    Args:
        features: how many a frame has. They must be 0 on invalid frames and on padding.
    """

    def __init__(self, num_states: int, features: int, mixtures: int, silence: int) -> None:
        projection = untrained_projection(features)
        super().__init__(num_states, projection.axes.shape[1], mixtures)
        self.features, self.silence, self.projection = features, silence, projection
        self.background = GaussianMixture(1, self.dim, BACKGROUNDS, "full")

    def forward(self, features: Tensor, columns: Tensor | None = None) -> Tensor:
        projected = self._projected(features)
        scores, first = super().forward(projected, columns), self.num_states - self.silence
        background = self.background(projected)
        if columns is None:
            return torch.cat([scores[..., :first], scores[..., first:].logaddexp(background)], 2)
        return torch.where(columns[:, None] >= first, scores.logaddexp(background), scores)

    def statistics(self, features: Tensor, occupancy: Tensor, columns: Tensor | None = None) -> dict[str, Tensor]:
        return super().statistics(self._projected(features), occupancy, columns)

    def _projected(self, features: Tensor) -> Tensor:
        # In float64, so that a product's rounding does not make a clip's scores depend on its batch.
        centred = in_context(features.double()) - self.projection.mean
        return (centred @ self.projection.axes.double()).to(features.dtype)


def untrained_projection(features: int) -> LDA:
    """For what `in_context` makes of frames with that many `features`."""
    return LDA(len(_OFFSETS) * features, min(_DISCRIMINANTS, 2 * features))


def in_context(features: Tensor) -> Tensor:
    """`[B, T, D]` to `[B, T, 5 * D]`: each frame between its neighbours, which are 0 past the ends."""
    reach = _OFFSETS[-1]
    padded = nn.functional.pad(features, (0, 0, reach, reach))
    return torch.cat([padded.narrow(1, reach + offset, features.shape[1]) for offset in _OFFSETS], 2)
