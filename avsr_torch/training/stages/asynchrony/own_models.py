"""Word models and Gaussians that a stream has in the product HMM alone, started from the synchronous alignment."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from avsr_torch.emissions import GaussianMixture
from avsr_torch.errors import InputError
from avsr_torch.language import WordModels
from avsr_torch.training.alignment import Aligner
from avsr_torch.training.data.examples import Batch, Example
from avsr_torch.training.running.passes import Statistics
from avsr_torch.training.stages.context import Context
from avsr_torch.training.stages.gmm.flat_start import mean_durations


@dataclass(frozen=True)
class OwnModel:
    """Each word has `states`, or one for every `frames_per_state` of its mean duration, or else as many as it had."""

    states: int | None = None
    frames_per_state: float | None = None
    mixtures: int = 1

    def __post_init__(self) -> None:
        whole = all(type(count) is int and count >= 1 for count in (self.mixtures, *{self.states} - {None}))
        rate = self.frames_per_state
        if not whole or not (rate is None or (self.states is None and isinstance(rate, int | float) and rate >= 1)):
            raise InputError(f"stages.asynchrony.own takes mixtures, and states or frames_per_state, from 1 up: {self}")

    def words(self, old: WordModels, durations: Mapping[str, float]) -> WordModels:
        states = dict.fromkeys(old.states, self.states) if self.states else old.states
        if self.frames_per_state:
            states = {word: max(round(durations[word] / self.frames_per_state), 1) for word in states}
        return WordModels(states, old.silence_states, old.skips)


def start_own_models(
    context: Context, examples: Sequence[Example], weights: Mapping[str, float], own: Mapping[str, OwnModel]
) -> tuple[dict[str, WordModels], dict[str, str]]:
    """Add single Gaussians to the scorer for each stream in `own`. Return its word models, and the Gaussians' name."""
    if not own:
        return {}, {}
    model, old, settings = context.model, context.model.words, context.settings
    if not isinstance(old, WordModels):
        raise InputError("stages.asynchrony.own needs units=words")
    aligner = Aligner(model, weights)

    def collect(batch: Batch) -> Statistics:
        occupancy, columns, _, _ = posteriors = aligner(batch)
        moments = {}
        for name in own:
            features, valid = model.scorer.inputs(batch.observations, name)
            single = GaussianMixture(old.num_columns, features.shape[2]).to(features.device)
            moments[name] = single.statistics(features, occupancy * valid[..., None], columns)
        return {"moments": moments, "visits": posteriors.visits(old.num_columns)}

    total = context.runner.total("product HMM: start", model, context.corpus.batches(examples, weights), collect)
    durations = mean_durations(old, total["visits"], examples)
    words, reads = {name: each.words(old, durations) for name, each in own.items()}, {}
    for name, moments in total["moments"].items():
        shares = torch.block_diag(*map(_shares, words[name].sizes, old.sizes))
        gaussians = GaussianMixture(words[name].num_columns, moments["sums"].shape[2])
        shared_out = {key: torch.tensordot(shares, sums.cpu(), 1) for key, sums in moments.items()}
        gaussians.update(shared_out, settings.variance_floor, settings.prior_count)
        reads[name] = key = f"async_{name}"
        # Not through `add_emissions`, which expects the columns of the shared word models.
        model.scorer.emissions[key], model.scorer.derived[key] = gaussians, (name,)
    return words, reads


def _shares(new: int, old: int) -> Tensor:
    """`[new, old]`: the share of each old state that each new one covers, when both divide the word evenly."""
    edges = torch.linspace(0, old, new + 1, dtype=torch.float64)
    return (edges[:, None] - torch.arange(old)).clamp(0, 1).diff(dim=0)
