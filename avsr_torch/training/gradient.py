"""Gradient descent as a step of a stage."""

import math
import random
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.lr_scheduler import LambdaLR

from avsr_torch.errors import InputError
from avsr_torch.training.data.batches import Batches, Shuffled
from avsr_torch.training.modules.base import Recognise
from avsr_torch.training.modules.gradient import GradientModule, Loss
from avsr_torch.training.running import ranks
from avsr_torch.training.running.runner import Runner

__all__ = ["Schedule", "Shuffled", "descend", "seeded"]

_WARM_UP = 0.05  # share of the steps
_LARGEST_NORM = 5.0


@dataclass(frozen=True)
class Schedule:
    """AdamW, with a learning rate that rises to `learning_rate` and falls linearly to 0. Only matrices decay."""

    epochs: int
    learning_rate: float
    weight_decay: float = 0.0

    def __post_init__(self) -> None:
        rates = self.learning_rate, self.weight_decay
        if type(self.epochs) is not int or not all(
            isinstance(value, int | float) and 0 <= value < math.inf for value in (self.epochs, *rates)
        ):
            raise InputError(f"expected a whole number of epochs and rates, none of them negative, got {self}")


class _Scheduled(GradientModule):
    seed: int

    def configure_optimizers(self) -> Any:
        optimizer, steps = super().configure_optimizers(), self.trainer.estimated_stepping_batches
        if math.isinf(steps):
            return optimizer
        rates = LambdaLR(optimizer, lambda step: min((step + 1) / (_WARM_UP * steps + 1), 1 - step / max(steps, 1)))
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": rates, "interval": "step"}}

    def on_train_epoch_start(self) -> None:
        """Dropout must not depend on the epochs before, since a rerun starts at any."""
        torch.manual_seed(random.Random(f"{self.seed} {self.current_epoch} {self.global_rank}").getrandbits(63))


def descend(
    runner: Runner,
    title: str,
    model: nn.Module,
    parameters: Iterable[Tensor],
    batches: Shuffled,
    loss: Loss,
    schedule: Schedule,
    seed: int = 0,
    precision: str = "32-true",
    dev: Batches | None = None,
    recognise: Recognise | None = None,
) -> None:
    """Minimise `loss` over those of `parameters` that are not frozen, and log each epoch under `title`.

    Their `model` is on the accelerator meanwhile, and stays in its mode (training or evaluation). Whatever draws from
    torch's generator, such as augmentation and dropout, follows from `seed`, the epoch and the rank. `loss` must keep
    nothing from one step to the next, since a rerun starts at any epoch. `val_wer` is that of `recognise` on `dev`.
    """
    module = _Scheduled(model, parameters, loss, schedule.learning_rate, schedule.weight_decay, recognise)
    module.seed = seed
    if not (module.trained and schedule.epochs and len(batches)):
        return
    with seeded(seed):
        loader = batches.loader(seed)
        runner.fit(title, module, loader, schedule.epochs, dev, precision=precision, gradient_clip_val=_LARGEST_NORM)
    model.load_state_dict(ranks.first(model.state_dict))  # batch statistics have seen each rank's own last batch


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seeds torch's generators, and restores the CPU's afterwards."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        yield
