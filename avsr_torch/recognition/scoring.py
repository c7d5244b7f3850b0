"""From each stream's features to its emission scores."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor, nn

from avsr_torch.features import FRAME_RATE
from avsr_torch.features.checks import broken, check_module, shown, trial
from avsr_torch.fusion import Concatenation
from avsr_torch.hmm import Emissions
from avsr_torch.recognition.observations import Observations, adapted

log = logging.getLogger(__name__)


def check_emissions(emissions: Emissions, dim: int, num_columns: int) -> None:
    """Try `emissions` on a second of features, with and without `columns`."""
    check_module(emissions, "an emission model")
    with trial(emissions, f"take features [B, T, {dim}] and `columns`, which is None or [B, K]") as device:
        features, columns = torch.ones(1, FRAME_RATE, dim, device=device), torch.zeros(1, 1, device=device).long()
        results = [(emissions(features, None), num_columns), (emissions(features, columns), 1)]
    for (scores, width), rule in zip(results, ("each state", "each of `columns`"), strict=True):
        if not isinstance(scores, Tensor) or scores.shape != (1, FRAME_RATE, width):
            expected = f"[1, {FRAME_RATE}, {width}]"
            raise broken(emissions, f"must score each frame under {rule}: expected {expected}, got {shown(scores)}")


class Scores(NamedTuple):
    """What a fusion rule reads."""

    scores: dict[str, Tensor]  # [B, T, P]
    valid: dict[str, Tensor]  # [B, T]
    lengths: Tensor  # [B]

    def rows(self, rows: slice | list[int]) -> "Scores":
        """Some of the batch's sequences."""
        scores, valid = ({name: tensor[rows] for name, tensor in each.items()} for each in self[:2])
        return Scores(scores, valid, self.lengths[rows])


class Scorer(nn.Module):
    """An emission model for each stream.

    Args:
        derived: maps the name of a further one to the streams that it joins.
        adapted: by stream, the one from speaker-adaptive training. It scores the clips whose speaker has a transform.
    """

    def __init__(
        self,
        emissions: Mapping[str, nn.Module],
        derived: Mapping[str, Sequence[str]] | None = None,
        adapted: Mapping[str, nn.Module] | None = None,
    ) -> None:
        super().__init__()
        self.emissions = cast(dict[str, Any], nn.ModuleDict(emissions))
        self.adapted = cast(dict[str, Any], nn.ModuleDict(adapted))
        self.derived = {name: tuple(parts) for name, parts in (derived or {}).items()}

    def stop_adapting(self, names: Iterable[str]) -> None:
        """Call this when those emission models are trained further, or their stale counterparts would be used."""
        for name in set(names) & set(self.adapted):
            log.warning("The Gaussians of %s are trained further, and no longer adapt to a speaker by themselves", name)
            del self.adapted[name]

    def parts(self, names: Iterable[str]) -> list[str]:
        """The streams whose features the emission models `names` read."""
        return list(dict.fromkeys(part for name in names for part in self.derived.get(name, (name,))))

    def inputs(self, observations: Observations, name: str) -> tuple[Tensor, Tensor]:
        """The features and the mask that the emission model `name` reads."""
        if name in self.derived:
            return Concatenation(self.derived[name])(observations.features, observations.valid)
        return observations.features[name], observations.valid[name]

    def forward(self, observations: Observations, names: Iterable[str], columns: Tensor | None = None) -> Scores:
        """The scores of the streams `names`: all columns, or each sequence's own `columns` [B, K].

        A stream with no emission model, such as an estimate of the SNR, gives its features as they are.
        """
        scores, valid = {}, {}
        for name in names:
            features, valid[name] = self.inputs(observations, name)
            if name in self.adapted and adapted(name) in observations.features:
                scores[name] = self._adapted_scores(observations, name, columns)
            else:
                scores[name] = self.emissions[name](features, columns) if name in self.emissions else features
        return Scores(scores, valid, observations.lengths)

    def _adapted_scores(self, observations: Observations, name: str, columns: Tensor | None) -> Tensor:
        features = observations.features[adapted(name)]
        scores, others = self.adapted[name](features, columns), ~observations.valid[adapted(name)].any(1)
        if others.any():
            own = self.emissions[name](features[others], None if columns is None else columns[others])
            scores = scores.index_put((others,), own)
        return scores
