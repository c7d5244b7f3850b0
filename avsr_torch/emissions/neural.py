"""Any network as an emission model."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from avsr_torch.emissions.checks import check_inputs, checked_sizes


class NeuralEmissions(nn.Module):
    """Scores each state by its posterior over its prior in logs, which is 0 where the network is uninformative.

    Args:
        network: maps features `[B, T, *shape]` to logits `[B, T, num_states]`.
        shape: of one frame's features, which come flattened.
        stride: the network reads every so many frames, and its scores are repeated.
        doubt: the probability that a frame is misleading. No score is lower than its log, so that a stream which is
            confidently wrong, as under an unseen corruption, can't overrule the others.

    >>> NeuralEmissions(nn.Linear(3, 5), num_states=5, shape=[3], stride=4)(torch.randn(2, 50, 3)).shape
    torch.Size([2, 50, 5])
    """

    log_prior: Tensor
    padding_value = 0.0  # what an `HMM` puts in place of padding, so that `forward` finds each sequence's end

    def __init__(
        self, network: nn.Module, num_states: int, shape: Sequence[int], stride: int = 1, doubt: float = 0.0
    ) -> None:
        super().__init__()
        if not 0 <= doubt < 1:
            raise ValueError(f"doubt must be at least 0 and below 1, got {doubt}")
        self.num_states, self.stride = checked_sizes(num_states=num_states, stride=stride)
        self.network, self.shape, self.doubt = network, tuple(shape), doubt
        self.register_buffer("log_prior", torch.full((num_states,), -math.log(num_states)))

    def forward(self, features: Tensor, columns: Tensor | None = None) -> Tensor:
        """Scores `[B, T, P]` of features `[B, T, D]`, or `[B, T, K]` for each sequence's own `columns` [B, K].

        Frames at a sequence's end that are all 0, or not finite, are padding, and score 0. The network sees each
        sequence alone and without them, so whatever it is, no score depends on the rest of the batch.
        """
        if features.ndim != 3 or features.shape[2] != math.prod(self.shape):
            raise ValueError(f"features must have shape [B, T, {math.prod(self.shape)}], got {list(features.shape)}")
        check_inputs(features, self.log_prior, columns)
        steps = features[:, :: self.stride].to(self.log_prior.dtype).nan_to_num(0, 0, 0)
        lengths = steps.ne(0).any(2).flip(1).cumsum(1).gt(0).sum(1).tolist()
        scores = steps.new_zeros(
            *steps.shape[:2], self.num_states, dtype=torch.promote_types(steps.dtype, torch.float32)
        )
        for row, length in enumerate(lengths):
            if length:  # a copy, since a matrix product rounds according to where its input lies in memory
                scores[row, :length] = self.scores(self.log_posteriors(steps[row : row + 1, :length].clone()))[0]
        if columns is not None:
            scores = scores.gather(2, columns.long()[:, None].expand(-1, scores.shape[1], -1))
        return scores.repeat_interleave(self.stride, 1)[:, : features.shape[1]]

    def log_posteriors(self, steps: Tensor) -> Tensor:
        """`[B, T, P]` for a batch `[B, T, D]` of the frames that the network reads, all at once, as in training."""
        logits = self.network(steps.unflatten(2, self.shape))
        if logits.shape != (expected := (*steps.shape[:2], self.num_states)):
            name = type(self.network).__name__
            raise ValueError(f"{name} must return logits of shape {list(expected)}, got {list(logits.shape)}")
        return logits.log_softmax(2, torch.promote_types(logits.dtype, torch.float32))

    def scores(self, log_posteriors: Tensor) -> Tensor:
        ratios = log_posteriors - self.log_prior
        if not self.doubt:
            return ratios
        return nn.functional.softplus(ratios + math.log(1 / self.doubt - 1)) + math.log(self.doubt)
