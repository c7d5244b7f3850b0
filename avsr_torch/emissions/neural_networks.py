"""Compact convolutional networks for `NeuralEmissions`, sized to train on a CPU. Each looks `reach` steps ahead."""

import math
from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn

_ROWS = 8


class TemporalNetwork(nn.Module):
    """Residual convolutions in time, from features `[B, T, *shape]` to logits `[B, T, num_states]`.

    Args:
        width: channels of each layer.
        dilations: of each layer, which reads three steps that far apart.
    """

    def __init__(
        self,
        shape: Sequence[int],
        num_states: int,
        width: int = 192,
        dilations: Sequence[int] = (1, 1, 2, 2, 1),
        dropout: float = 0.1,
    ) -> None:
        super().__init__()
        self.shape, self.num_states, self.width = tuple(shape), num_states, width
        self.dilations, self.dropout, self.reach = tuple(dilations), dropout, sum(dilations)
        self.first = nn.Linear(math.prod(shape), width)
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in dilations)
        self.layers = nn.ModuleList(nn.Linear(3 * width, width) for _ in dilations)
        self.last = nn.Sequential(nn.LayerNorm(width), nn.Dropout(dropout), nn.Linear(width, num_states))

    def forward(self, features: Tensor) -> Tensor:
        hidden = self.first(features.flatten(2))
        for norm, layer, dilation in zip(self.norms, self.layers, self.dilations, strict=True):
            # On a CPU, one matrix product is faster than a convolution this small.
            update = layer(torch.cat(_with_neighbours(norm(hidden), dilation), 2)).relu_()
            hidden = hidden + nn.functional.dropout(update, self.dropout, self.training)
        return self.last(hidden)


large_temporal_network = partial(TemporalNetwork, width=320, dilations=(1, 1, 1, 2, 2, 2, 1))
"""For the thousands of tied states of phones or letters."""


class PictureNetwork(nn.Module):
    """Convolutions over each picture `[height, width]` and the changes around it, then a `TemporalNetwork`.

    Args:
        channels: of each layer. The first brings the picture to about 8 rows, and each of the others halves it.
    """

    def __init__(
        self,
        shape: Sequence[int],
        num_states: int,
        channels: Sequence[int] = (24, 48),
        width: int = 192,
        dilations: Sequence[int] = (1, 1, 2, 2, 1),
        dropout: float = 0.1,
    ) -> None:
        super().__init__()
        self.shape, self.num_states, self.channels = tuple(shape), num_states, tuple(channels)
        self.width, self.dilations, self.dropout = width, tuple(dilations), dropout
        self.front, reduced = nn.Sequential(), list(shape)
        for index, (before, after) in enumerate(zip((3, *channels), channels, strict=False)):
            stride, margin = (2, 1) if index else (max(shape[0] // _ROWS, 1), shape[0] // (2 * _ROWS) + 1)
            convolution = nn.Conv2d(before, after, 2 * margin + 1, stride, margin, bias=False)
            self.front.extend([convolution, nn.BatchNorm2d(after), nn.ReLU(inplace=True)])
            reduced = [math.ceil(size / stride) for size in reduced]
        self.temporal = TemporalNetwork((*reduced, channels[-1]), num_states, width, dilations, dropout)
        self.reach = self.temporal.reach + 1

    def forward(self, features: Tensor) -> Tensor:
        before, now, after = _with_neighbours(features, 1)
        # Channels lie last in memory, which is the fast layout for convolutions on a CPU.
        pictures = torch.stack([now, 2 * (now - before), 2 * (after - now)], 4).flatten(0, 1).permute(0, 3, 1, 2)
        return self.temporal(self.front(pictures).permute(0, 2, 3, 1).unflatten(0, features.shape[:2]))


class Ensemble(nn.Module):
    """The mean logits of `members`, networks that were trained apart."""

    def __init__(self, members: Sequence[nn.Module]) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)

    def forward(self, features: Tensor) -> Tensor:
        return torch.stack([member(features) for member in self.members]).mean(0)


def _with_neighbours(steps: Tensor, distance: int) -> list[Tensor]:
    """`steps` [B, T, ...] from `distance` earlier, themselves, and from as much later, with zeros past the ends."""
    padded = nn.functional.pad(steps, (0, 0) * (steps.ndim - 2) + (distance, distance))
    return [padded[:, : steps.shape[1]], steps, padded[:, 2 * distance :]]
