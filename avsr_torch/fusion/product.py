"""Products of the streams' likelihoods (Seymour, Ming and Stewart, equations 2 to 4)."""

from collections.abc import Mapping

from torch import Tensor, nn

from avsr_torch.fusion.evidence import evidence, weighted_sum


class WeightedProduct(nn.Module):
    """The product over streams of `p(o | s) ** (weight / dim)`.

    Without `dims` and with weights of 1 this is equation 2, with `dims` it is equation 3, and with both equation 4.

    >>> import torch
    >>> rule = WeightedProduct({"audio": 0.7, "video": 0.3}, dims={"audio": 30, "video": 14})
    >>> rule({"audio": torch.randn(2, 50, 16), "video": torch.randn(2, 50, 16)}).shape
    torch.Size([2, 50, 16])
    """

    def __init__(self, weights: Mapping[str, float], dims: Mapping[str, int] | None = None) -> None:
        super().__init__()
        if any(not weight >= 0 for weight in weights.values()):
            raise ValueError(f"expected stream weights of at least 0, got {dict(weights)}")
        if dims is not None and not set(weights) <= set(dims):
            raise ValueError(f"expected a dimension for each of {list(weights)}, got {dict(dims)}")
        self.weights = dict(weights)
        self.dims = None if dims is None else dict(dims)
        self.streams = tuple(weights)

    def forward(self, scores: Mapping[str, Tensor], valid: Mapping[str, Tensor] | None = None) -> Tensor:
        known, _ = evidence(self.streams, scores, valid)
        dims = self.dims or dict.fromkeys(self.streams, 1)
        return weighted_sum(known, {name: weight / dims[name] for name, weight in self.weights.items()})


class SingleStream(WeightedProduct):
    """One stream alone."""

    def __init__(self, stream: str) -> None:
        super().__init__({stream: 1.0})
        self.stream = stream
