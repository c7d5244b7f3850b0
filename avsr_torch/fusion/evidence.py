"""The streams' scores with invalid frames masked out, and the checks that all rules share."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from avsr_torch.hmm.tracking import can_inspect


def evidence(
    streams: Sequence[str], scores: Mapping[str, Tensor], valid: Mapping[str, Tensor] | None
) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """Scores `[B, T, P]`, zero on invalid frames, and masks `[B, T, 1]`, for those of `streams` that are present."""
    shapes = {name: tuple(scores[name].shape) for name in streams if name in scores}
    if not shapes:
        raise ValueError(f"expected scores for at least one of {list(streams)}, got {list(scores)}")
    if len(set(shapes.values())) > 1:
        raise ValueError(f"expected every stream's scores to have the same shape [B, T, P], got {shapes}")
    known, masks = {}, {}
    for name, shape in shapes.items():
        # Sums of scores in half precision would lose the differences between states.
        known[name] = scores[name].to(torch.promote_types(scores[name].dtype, torch.float32))
        if valid is None or name not in valid:
            masks[name] = known[name].new_ones((*shape[:-1], 1), dtype=torch.bool)
            continue
        if valid[name].shape != shape[:-1]:
            raise ValueError(f"expected valid[{name!r}] of shape {shape[:-1]}, got {tuple(valid[name].shape)}")
        masks[name] = valid[name].bool().unsqueeze(-1)
        if not (can_inspect(masks[name]) and masks[name].all()):
            known[name] = torch.where(masks[name], known[name], 0.0)
    return known, masks


def weighted_sum(scores: Mapping[str, Tensor], exponents: Mapping[str, float]) -> Tensor:
    """The log of the product of likelihoods, each raised to its exponent."""
    total = torch.zeros_like(next(iter(scores.values())))
    for name, exponent in exponents.items():
        if exponent != 0 and name in scores:  # p ** 0 is 1 even where p is 0
            total.add_(scores[name], alpha=exponent)
    return total
