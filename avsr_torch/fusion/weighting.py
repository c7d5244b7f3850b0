"""Stream weights that change from frame to frame."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from avsr_torch.fusion.evidence import evidence
from avsr_torch.fusion.protocols import ReadsInputs, Weighting
from avsr_torch.hmm.tracking import can_inspect

_LEAST_WEIGHT = 1e-6


class FrameWeightedProduct(nn.Module):
    """The score rule that raises each stream's likelihoods to the weight that `weighting` gives it on that frame."""

    def __init__(self, weighting: Weighting) -> None:
        super().__init__()
        self.weighting = weighting
        self.streams = (*weighting.streams, *inputs_of(weighting))

    def forward(self, scores: Mapping[str, Tensor], valid: Mapping[str, Tensor] | None = None) -> Tensor:
        return self.weighted(scores, valid, torch.cat([*frame_weights(self.weighting, scores, valid).values()], -1))

    def weighted(self, scores: Mapping[str, Tensor], valid: Mapping[str, Tensor] | None, weights: Tensor) -> Tensor:
        """The product under `weights` [B, T, streams]."""
        known, _ = evidence(self.weighting.streams, scores, valid)
        named = dict(zip(self.weighting.streams, weights.split(1, -1), strict=True))
        first, *others = (powered(known[name], named[name]) for name in known)
        return sum(others, first)


class SnrWeighting(nn.Module):
    """Weights `(w, 1 - w)` for two `streams`, where `w` follows an estimate of the first one's SNR.

    The estimate, in dB, is column 0 of `scores[estimate]`. `w` runs in straight lines through `weights` at `snrs`, and
    is level beyond them. Where only one stream is valid, it has all the weight.

    >>> weighting = SnrWeighting(["audio", "video"], snrs=[0, 20], weights=[0.25, 0.75])
    >>> scores = {"audio": torch.zeros(1, 1, 5), "video": torch.zeros(1, 1, 5), "snr": torch.tensor([[[15.0]]])}
    >>> weighting(scores)
    tensor([[[0.6250, 0.3750]]])
    """

    def __init__(
        self, streams: Sequence[str], snrs: Sequence[float], weights: Sequence[float], estimate: str = "snr"
    ) -> None:
        super().__init__()
        if len(streams) != 2:
            raise ValueError(f"expected two streams, the sound first, got {list(streams)}")
        rising = all(low < high for low, high in pairwise(snrs))
        if not snrs or not rising or len(weights) != len(snrs) or not all(0 <= weight <= 1 for weight in weights):
            raise ValueError(f"expected rising SNRs with a weight from 0 to 1 for each, got {snrs} and {weights}")
        self.streams, self.snrs, self.weights, self.estimate = tuple(streams), tuple(snrs), tuple(weights), estimate
        self.inputs = (estimate,)

    def forward(self, scores: Mapping[str, Tensor], valid: Mapping[str, Tensor] | None = None) -> Tensor:
        if self.estimate not in scores:
            raise ValueError(f"expected an SNR estimate in scores[{self.estimate!r}], got only {list(scores)}")
        snr = evidence(self.inputs, scores, valid)[0][self.estimate][..., 0]
        weight = torch.full_like(snr, self.weights[0])
        for (low, high), (start, end) in zip(pairwise(self.snrs), pairwise(self.weights), strict=True):
            weight = weight + (end - start) * ((snr - low) / (high - low)).clamp(0, 1)
        weights = torch.stack([weight, 1 - weight], -1).clamp(min=_LEAST_WEIGHT)
        for index, name in enumerate(self.streams):
            weights[..., index] *= name in scores and (valid or {}).get(name, True)
        return weights / weights.sum(-1, keepdim=True).clamp(min=_LEAST_WEIGHT)


def inputs_of(weighting: Weighting | None) -> tuple[str, ...]:
    """What a weighting reads besides the scores of the streams that it weights."""
    return tuple(weighting.inputs) if isinstance(weighting, ReadsInputs) else ()


def frame_weights(
    weighting: Weighting, scores: Mapping[str, Tensor], valid: Mapping[str, Tensor] | None
) -> dict[str, Tensor]:
    """Each stream's weights, `[B, T, 1]`."""
    weights = weighting(scores, valid)
    expected = (*next(iter(scores.values())).shape[:-1], len(weighting.streams))
    if weights.shape != expected:
        raise ValueError(f"expected the weighting to give shape {expected}, got {tuple(weights.shape)}")
    return dict(zip(weighting.streams, weights.split(1, -1), strict=True))


def powered(scores: Tensor, exponent: Tensor | float) -> Tensor:
    """The log of `p ** exponent`, which is 1 for an exponent of 0 even where `p` is 0."""
    if not isinstance(exponent, Tensor):
        return scores * exponent if exponent else torch.zeros_like(scores)
    if can_inspect(scores) and scores.numel() and scores.min() > -torch.inf:  # masks cost more than the product
        return scores * exponent
    impossible = scores.isneginf()
    return (scores.masked_fill(impossible, 0.0) * exponent).masked_fill(impossible & (exponent > 0), -torch.inf)
