"""Maximum stream posterior (Seymour, Ming and Stewart, equations 5 to 9)."""

from collections.abc import Mapping
from itertools import combinations

import torch
from torch import Tensor, nn

from avsr_torch.fusion.evidence import evidence, weighted_sum


class MaxStreamPosterior(nn.Module):
    """For each frame and state, the largest log posterior that any combination of the streams gives it.

    `dims` holds each stream's number of features. Posteriors are normalised over the last axis, so pass the scores of
    all states of all words, never one transcript's. A combination is left out on frames where one of its streams is
    invalid, and a frame with no valid stream scores 0.

    >>> rule = MaxStreamPosterior({"audio": 30, "video": 14})
    >>> rule({"audio": torch.randn(2, 50, 16), "video": torch.randn(2, 50, 16)}).shape
    torch.Size([2, 50, 16])
    """

    def __init__(self, dims: Mapping[str, int]) -> None:
        super().__init__()
        self.dims = dict(dims)
        self.streams = tuple(dims)

    def forward(
        self, scores: Mapping[str, Tensor], valid: Mapping[str, Tensor] | None = None, log_prior: Tensor | None = None
    ) -> Tensor:
        """`log_prior` is `log P(s)`, of shape `[P]`. It is uniform by default, as in the paper."""
        known, masks = evidence(self.streams, scores, valid)
        best = known[next(iter(known))].new_full((), -torch.inf)
        for size in range(1, len(known) + 1):
            for names in combinations(known, size):
                log_joint = weighted_sum(known, {name: 1 / self.dims[name] for name in names})
                if log_prior is not None:
                    log_joint = log_joint + log_prior
                # Streams that between them rule out every state have no posterior.
                usable = ~log_joint.amax(-1, keepdim=True).isneginf()
                for name in names:
                    usable = usable & masks[name]
                log_posterior = torch.where(usable, log_joint, 0.0).log_softmax(-1)
                best = torch.maximum(best, torch.where(usable, log_posterior, -torch.inf))
        return torch.where(torch.stack(list(masks.values())).any(0), best, 0.0)
