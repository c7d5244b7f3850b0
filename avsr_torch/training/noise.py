"""The stage that gives adaptive fusion a second model of the sound, which has heard noise and echo."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import nn

from avsr_torch.emissions import GaussianMixture
from avsr_torch.errors import InputError
from avsr_torch.fusion import SingleStream
from avsr_torch.recognition.decoding import Fusion
from avsr_torch.training.asynchrony import scored_streams
from avsr_torch.training.context import Context
from avsr_torch.training.corpus import Batch
from avsr_torch.training.damage import noisy_copies
from avsr_torch.training.passes import Statistics
from avsr_torch.training.reestimation import Aligner

_MOST_COPIES_OF_A_CLIP = 10
_PASSES = 2  # after each split


def robust_name(stream: str) -> str:
    """The name of a stream's second emission model, and of the fusion that reads it alone."""
    return f"robust_{stream}"


@dataclass
class NoiseStage:
    """Each state keeps its Gaussians, and gains some that learn from damaged copies under the clean clips' alignment.

    See `conf/stages/noise.yaml`.
    """

    copies: int
    snr: Sequence[float]
    mixtures: int
    share: float

    def __post_init__(self) -> None:
        if (
            not all(type(count) is int and count > 0 for count in (self.copies, self.mixtures))
            or not 0 < self.share < 1
        ):
            raise InputError(
                f"stages.noise needs copies and mixtures from 1 up and a share between 0 and 1, got {self}"
            )

    def __call__(self, context: Context) -> None:
        model, streams = context.model, scored_streams(context.model)
        for name in streams if len(streams) > 1 else ():
            clean = model.scorer.emissions[name]
            if model.streams[name].source.medium == "audio" and isinstance(clean, GaussianMixture):
                noisy = self._trained(context, name)
                both = GaussianMixture(clean.num_states, clean.dim, clean.mixtures + noisy.mixtures)
                both.assign(
                    torch.cat([clean.means, noisy.means], 1),
                    torch.cat([clean.covariances, noisy.covariances], 1),
                    torch.cat([clean.weights * (1 - self.share), noisy.weights * self.share], 1),
                )
                robust = robust_name(name)
                model.scorer.emissions[robust], model.scorer.derived[robust] = both, (name,)
                model.fusions[robust] = Fusion(SingleStream(robust))  # type: ignore[index]

    def _trained(self, context: Context, name: str) -> GaussianMixture:
        model, corpus, settings = context.model, context.corpus, context.settings
        originals = {example.utterance: example for example in reversed(context.train) if name in example.usable}
        count = min(max(round(self.copies / len(originals)), 1), _MOST_COPIES_OF_A_CLIP)
        copies = noisy_copies(list(originals.values()), count, self.snr, context.seed)
        copies = [copy for copy in corpus.measure(copies, context.runner, "adding noise and echo") if not copy.error]
        batches, aligner = corpus.batches(copies, [name]), Aligner(model, {name: 1.0})
        noisy = GaussianMixture(model.words.num_columns, model.streams[name].dim)

        def collect(batch: Batch) -> Statistics:
            clean = batches.load([originals[example.utterance] for example in batch.examples]).to(model.device)
            occupancy, columns, _, _ = aligner(clean)
            frames = min(occupancy.shape[1], batch.observations.valid[name].shape[1])
            occupancy = (occupancy * clean.observations.valid[name][..., None])[:, :frames]
            return noisy.statistics(batch.observations.features[name][:, :frames], occupancy, columns)

        def update(total: Statistics) -> None:
            noisy.update(total, settings.variance_floor, settings.prior_count)

        while True:
            title = f"{name} in noise: {noisy.mixtures} Gaussian{'s' * (noisy.mixtures > 1)} a state"
            passes = _PASSES if noisy.mixtures > 1 else 1
            context.runner.run(title, nn.ModuleList([model, noisy]), batches, collect, update, passes)
            if noisy.mixtures == self.mixtures:
                return noisy
            noisy = noisy.split(min(2 * noisy.mixtures, self.mixtures))
