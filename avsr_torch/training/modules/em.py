"""Embedded re-estimation of Gaussian mixtures from transcripts alone."""

from collections.abc import Mapping, Sequence
from functools import partial

import torch
from torch import Tensor, nn

from avsr_torch.emissions import GaussianMixture
from avsr_torch.emissions.tied import own_states, untied
from avsr_torch.errors import InputError
from avsr_torch.fusion import WeightedProduct
from avsr_torch.recognition import Recognizer
from avsr_torch.recognition.fusion import Fusion
from avsr_torch.training.alignment import Aligner
from avsr_torch.training.data.examples import Batch
from avsr_torch.training.modules.base import recognise
from avsr_torch.training.modules.statistics import StatisticsModule
from avsr_torch.training.running.passes import Statistics


def gaussian_statistics(emissions: nn.Module, features: Tensor, occupancy: Tensor, columns: Tensor) -> Statistics:
    """`GaussianMixture.statistics`, also of one that is tied."""
    return untied(emissions).statistics(features, occupancy, own_states(emissions, columns))


class EMModule(StatisticsModule):
    """Each epoch is one iteration of Baum-Welch over a recogniser's Gaussian mixtures and transitions.

    It logs `train_loss`, the negative log-likelihood of a frame before the epoch's update, and `val_wer`, under the
    product of the streams that it trains. Statistics are float64 sums, so batches and ranks change only rounding.

    Args:
        recognizer: is changed in place.
        emissions: the names of the mixtures to train. By default, those of the streams.
        guide: the weight of each stream's likelihood in the alignment. By default 1 for each that is trained. The
            transitions are trained only if all of these are.
        best_path: Viterbi training, in which each frame counts for one state.
        variance_floor: as a share of each feature's overall variance.
        prior_count: frames' worth of pull on each variance towards the pooled one.
    """

    has_loss = True

    def __init__(
        self,
        recognizer: Recognizer,
        emissions: Sequence[str] | None = None,
        guide: Mapping[str, float] | None = None,
        best_path: bool = False,
        variance_floor: float = 0.01,
        prior_count: float = 100.0,
    ) -> None:
        scorer = recognizer.scorer
        mixtures = [name for name, each in scorer.emissions.items() if isinstance(untied(each), GaussianMixture)]
        names = [name for name in mixtures if name in recognizer.streams] if emissions is None else list(emissions)
        if not names or not set(names) <= set(mixtures):
            raise InputError(f"EM trains Gaussian mixtures, of which this model has {mixtures}; got {names}")
        weights = dict.fromkeys([name for name in names if name in recognizer.streams] or names, 1.0)
        fusion = Fusion(WeightedProduct(weights))
        super().__init__(recognizer, self.collect, self.update, partial(recognise, recognizer, fusion))
        self.emissions, self.variance_floor, self.prior_count = names, variance_floor, prior_count
        scorer.stop_adapting(names)
        self.aligner = Aligner(recognizer, guide or weights, best_path)
        self.streams = scorer.parts([*self.aligner.rule.streams, *names])

    @property
    def recognizer(self) -> Recognizer:
        return self.aligner.model

    def on_train_epoch_start(self) -> None:
        super().on_train_epoch_start()
        self.aligner.forget()

    def on_train_epoch_end(self) -> None:
        self.aligner.forget()  # its graphs are part of autograd's, so they can be neither copied nor sent to a rank

    def collect(self, batch: Batch) -> Statistics:
        """The E-step."""
        scorer, (occupancy, columns, transitions, log_likelihood) = self.recognizer.scorer, self.aligner(batch)
        emissions = {}
        for name in self.emissions:
            features, valid = scorer.inputs(batch.observations, name)
            emissions[name] = gaussian_statistics(
                scorer.emissions[name], features, occupancy * valid[..., None], columns
            )
        return {
            "emissions": emissions,
            "transitions": transitions.double(),
            "log_likelihood": log_likelihood.sum(dtype=torch.float64),
            "frames": sum(example.length for example in batch.examples),
        }

    def update(self, total: Statistics) -> None:
        """The M-step."""
        model = self.recognizer
        for name in self.emissions:
            untied(model.scorer.emissions[name]).update(total["emissions"][name], self.variance_floor, self.prior_count)
        # While other streams only follow an alignment, it has to stay as it is.
        if set(self.aligner.rule.streams) <= set(self.emissions):
            model.words.update(total["transitions"])
        per_frame = float(total["log_likelihood"]) / total["frames"]
        self.log("train_loss", -per_frame, on_step=False, on_epoch=True, prog_bar=True, sync_dist=True, batch_size=1)
        if self.on_epoch:
            self.on_epoch({"log_likelihood": per_frame})
