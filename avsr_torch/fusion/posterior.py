"""Maximum stream posterior (Seymour, Ming and Stewart, equations 5 to 9)."""

from collections.abc import Iterator, Mapping
from functools import reduce
from itertools import product

import torch
from torch import Tensor, nn

from avsr_torch.fusion.evidence import evidence, weighted_sum


class MaxStreamPosterior(nn.Module):
    """For each frame and state, the largest log posterior that any combination of the streams gives it.

    `dims` holds each stream's number of features. Posteriors are normalised over the last axis, so pass the scores of
    all states of all words, never one transcript's. A combination is left out on frames where one of its streams is
    invalid, and a frame with no valid stream scores 0.

    A combination raises each stream's likelihood to `x / dim`. By default each `x` is 0 or 1. With `steps`, the `x` are
    multiples of `1 / steps` that add up to 1, which is the maximum weighted stream posterior (MWSP).

    >>> rule = MaxStreamPosterior({"audio": 30, "video": 14})
    >>> rule({"audio": torch.randn(2, 50, 16), "video": torch.randn(2, 50, 16)}).shape
    torch.Size([2, 50, 16])
    """

    def __init__(self, dims: Mapping[str, int], steps: int | None = None) -> None:
        super().__init__()
        if steps is not None and steps < 1:
            raise ValueError(f"expected steps of 1 or more, got {steps}")
        self.dims, self.steps = dict(dims), steps
        self.streams = tuple(dims)
        self.combinations = [
            {name: count / (steps or 1) for name, count in zip(dims, counts, strict=True) if count}
            for counts in product(range((steps or 1) + 1), repeat=len(dims))
            if (sum(counts) == steps if steps else any(counts))
        ]

    def forward(
        self, scores: Mapping[str, Tensor], valid: Mapping[str, Tensor] | None = None, log_prior: Tensor | None = None
    ) -> Tensor:
        """`log_prior` is `log P(s)`, of shape `[P]`. It is uniform by default, as in the paper."""
        known, masks = evidence(self.streams, scores, valid)
        best = reduce(torch.maximum, self._log_posteriors(known, masks, log_prior))
        return torch.where(torch.stack(list(masks.values())).any(0), best, 0.0)

    def choices(self, scores: Mapping[str, Tensor], valid: Mapping[str, Tensor] | None = None) -> Tensor:
        """`[B, T]`: the index in `combinations` of the one that gives each frame its largest posterior, or -1."""
        known, masks = evidence(self.streams, scores, valid)
        peak, index = torch.stack([each.amax(-1) for each in self._log_posteriors(known, masks, None)]).max(0)
        return index.masked_fill(peak.isneginf(), -1)

    def _log_posteriors(
        self, known: Mapping[str, Tensor], masks: Mapping[str, Tensor], log_prior: Tensor | None
    ) -> Iterator[Tensor]:
        """Each combination's, `[B, T, P]`, with -inf on the frames that it is left out of."""
        for combination in self.combinations:
            log_joint = weighted_sum(known, {name: x / self.dims[name] for name, x in combination.items()})
            if log_prior is not None:
                log_joint = log_joint + log_prior
            # Streams that between them rule out every state have no posterior.
            unusable = log_joint.amax(-1, keepdim=True).isneginf()
            for name in combination:
                unusable = unusable | (~masks[name] if name in masks else True)
            yield log_joint.masked_fill_(unusable, 0.0).log_softmax(-1) + torch.where(unusable, -torch.inf, 0.0)
