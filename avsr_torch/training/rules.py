"""Makers of fusion rules, for streams of any names."""

from collections.abc import Mapping

from avsr_torch.errors import InputError
from avsr_torch.fusion import WeightedProduct


def weighted_product(dims: Mapping[str, int], weights: Mapping[str, float]) -> WeightedProduct:
    """The streams that `weights` doesn't name share equally what is left of 1, or get `1 / streams` if nothing is."""
    if unknown := sorted(set(weights) - {*dims, "audio", "video"}):
        raise InputError(f"rules.weighted.weights names {unknown}, but the streams are {list(dims)}")
    named = {name: weights[name] for name in dims if name in weights}
    left = 1 - sum(named.values())
    share = left / max(len(dims) - len(named), 1) if left > 1e-9 else 1 / len(dims)
    return WeightedProduct({name: named.get(name, share) for name in dims}, dims)
