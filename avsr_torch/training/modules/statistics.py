"""Learning in closed form: an epoch sums statistics over the clips, and ends with one update."""

import logging
from collections.abc import Callable
from typing import Any

import torch
from lightning_fabric.utilities import move_data_to_device
from torch import nn

from avsr_torch.training.data.batches import Shard
from avsr_torch.training.modules.base import Recognise, SpeechModule
from avsr_torch.training.running.passes import Statistics, added, over_ranks

log = logging.getLogger(__name__)


class StatisticsModule(SpeechModule):
    """Calls `update` on the sum of `collect(batch)` over all batches and ranks, before each validation.

    An epoch that is cut short, or resumed from its middle, updates nothing.
    """

    has_loss = False

    def __init__(
        self,
        model: nn.Module,
        collect: Callable[[Any], Statistics],
        update: Callable[[Statistics], None],
        recognise: Recognise | None = None,
    ) -> None:
        super().__init__(model, recognise)
        self.automatic_optimization = False
        self._collect, self._update = collect, update
        self._sums: Statistics = {}
        self._batches = 0  # that are in the sums
        # DDP wants a parameter, and checkpoint callbacks count an optimiser's steps. This one is never changed.
        self.placeholder = nn.Parameter(torch.zeros(1))

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD([self.placeholder], lr=0.0)

    def on_train_start(self) -> None:
        self._sums, self._batches = {}, 0  # a fit that resumes within an epoch skips the next hook

    def on_train_epoch_start(self) -> None:
        self._sums, self._batches = {}, 0

    @torch.no_grad()
    def training_step(self, shard: Shard, batch_idx: int) -> None:
        with torch.autocast(self.device.type, enabled=False):
            if shard.weight:
                self._sums = added(self._sums, self._collect(shard.batch))
            self._batches += 1
            if self._batches == self.trainer.num_training_batches:
                total, self._sums = over_ranks(self._sums), {}
                self._update(move_data_to_device(total, self.device))
                self._count_step()
            elif batch_idx + 1 == self.trainer.num_training_batches:
                log.warning("Epoch %d updates nothing, as it was resumed from its middle", self.current_epoch)

    def _count_step(self) -> None:
        if scaler := self.trainer.scaler:  # in float16, an optimiser's step needs a scaled gradient
            self.placeholder.grad = scaler.scale(torch.zeros_like(self.placeholder))
        self.optimizers().step()  # type: ignore[union-attr]
