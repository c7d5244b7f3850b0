"""Feature concatenation (Seymour, Ming and Stewart, equations 1 and 2)."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from avsr_torch.fusion.evidence import evidence, weighted_sum


class Concatenation(nn.Module):
    """Joins the streams' features into one derived stream, which has an emission model of its own.

    >>> join = Concatenation(["audio", "video"])
    >>> features, valid = join({"audio": torch.ones(2, 5, 30), "video": torch.ones(2, 5, 14)})
    >>> features.shape
    torch.Size([2, 5, 44])
    """

    def __init__(self, streams: Sequence[str]) -> None:
        super().__init__()
        self.streams = tuple(streams)

    def forward(
        self, features: Mapping[str, Tensor], valid: Mapping[str, Tensor] | None = None
    ) -> tuple[Tensor, Tensor]:
        """Features `[B, T, sum of D]` in the order of `streams`, and the frames `[B, T]` where all are valid."""
        shapes = {name: tuple(values.shape) for name, values in features.items()}
        if not set(self.streams) <= set(shapes) or len({shapes[name][:-1] for name in self.streams}) > 1:
            raise ValueError(f"expected features [B, T, D] with one B and T for {list(self.streams)}, got {shapes}")
        joined = torch.cat([features[name] for name in self.streams], -1)
        mask = joined.new_ones(joined.shape[:-1], dtype=torch.bool)
        for name in self.streams:
            if valid is not None and name in valid:
                mask = mask & valid[name].bool()
        return joined, mask


class ConcatenatedStream(nn.Module):
    """The score rule for a derived `stream` that joins `parts`.

    The derived stream is invalid as soon as one part is. There, the product of the valid parts (equation 2) stands in.
    """

    def __init__(self, stream: str, parts: Sequence[str]) -> None:
        super().__init__()
        self.stream, self.parts = stream, tuple(parts)
        self.streams = (stream, *parts)

    def forward(self, scores: Mapping[str, Tensor], valid: Mapping[str, Tensor] | None = None) -> Tensor:
        known, masks = evidence(self.streams, scores, valid)
        product = weighted_sum(known, dict.fromkeys(self.parts, 1.0))
        return torch.where(masks[self.stream], known[self.stream], product) if self.stream in known else product
