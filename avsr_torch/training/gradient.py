"""Gradient descent in Lightning, for any parameters under any loss."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import pytorch_lightning as pl
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader

from avsr_torch.errors import InputError
from avsr_torch.training.passes import Batches, Runner

Loss = Callable[[Any], Tensor | Mapping[str, Tensor]]
"""Maps a batch to a scalar, or to named scalars: "loss" is minimised, and all are logged."""

_WARM_UP = 0.05  # share of the steps
_LARGEST_NORM = 5.0
_LENGTH_JITTER = 0.2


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


class Shuffled(Batches):
    """Calls `load` on lists of `size` items of similar `lengths`, which are drawn anew in each epoch."""

    def __init__(self, items: Sequence[Any], lengths: Sequence[int], size: int, load: Callable[[Any], Any]) -> None:
        if type(size) is not int or size < 1:
            raise InputError(f"the batch size must be a whole number from 1 up, got {size!r}")
        self._items, self._draw = items, _Draw(lengths, size)
        super().__init__(range(len(self._draw)), load)

    def train_dataloader(self) -> DataLoader:
        items: Any = self._items
        return DataLoader(items, batch_sampler=self._draw, collate_fn=self.load)


class _Draw:
    def __init__(self, lengths: Sequence[int], size: int) -> None:
        self._lengths, self._count = torch.tensor(lengths), math.ceil(len(lengths) / size)

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[list[int]]:
        order = (self._lengths * (1 + _LENGTH_JITTER * torch.rand(len(self._lengths)))).argsort()
        groups = order.tensor_split(self._count)
        return (groups[index].tolist() for index in torch.randperm(self._count))


class Descent(pl.LightningModule):
    """Takes one step on `parameters` for each batch, and hands each epoch's mean figures to `report`."""

    def __init__(
        self,
        model: nn.Module,
        parameters: Iterable[Tensor],
        loss: Loss,
        schedule: Schedule,
        report: Callable[[dict[str, float]], None],
    ) -> None:
        super().__init__()
        self.model, self._trained, self._loss = model, list(parameters), loss
        self._schedule, self._report = schedule, report
        self._figures: dict[str, list[Tensor]] = {}

    def configure_optimizers(self) -> Any:
        groups = [
            {"params": [each for each in self._trained if (each.ndim > 1) == decays], "weight_decay": decay}
            for decays, decay in ((True, self._schedule.weight_decay), (False, 0.0))
        ]
        optimizer = torch.optim.AdamW(groups, self._schedule.learning_rate, (0.9, 0.98), fused=True)
        steps = self.trainer.estimated_stepping_batches
        rates = torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda step: min((step + 1) / (_WARM_UP * steps + 1), 1 - step / steps)
        )
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": rates, "interval": "step"}}

    def training_step(self, batch: Any) -> Tensor:
        figures = self._loss(batch)
        figures = {"loss": figures} if isinstance(figures, Tensor) else figures
        for name, value in figures.items():
            self._figures.setdefault(name, []).append(value.detach().float())
        return figures["loss"]

    def backward(self, loss: Tensor, *arguments: Any, **options: Any) -> None:
        loss.backward(inputs=self._trained)
        nn.utils.clip_grad_norm_(self._trained, _LARGEST_NORM, foreach=True)

    def on_train_epoch_end(self) -> None:
        figures, self._figures = self._figures, {}
        self._report({name: float(torch.stack(values).mean()) for name, values in figures.items()})


def descend(
    runner: Runner,
    title: str,
    model: nn.Module,
    parameters: Iterable[Tensor],
    batches: Batches,
    loss: Loss,
    schedule: Schedule,
    seed: int = 0,
) -> None:
    """Minimise `loss` over those of `parameters` that are not frozen, and log each epoch under `title`.

    Their `model` is on the accelerator meanwhile, and stays in its mode (training or evaluation). Whatever
    draws from torch's generator, such as shuffling, augmentation and dropout, follows from `seed`.
    """
    parameters = [each for each in parameters if each.requires_grad]
    if parameters and schedule.epochs and batches.groups:
        with seeded(seed):
            module = Descent(model, parameters, loss, schedule, partial(_report, runner, title))
            runner.fit(title, module, batches, schedule.epochs)
        model.zero_grad()


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seeds torch's generators, and restores the CPU's afterwards."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        yield


def _report(runner: Runner, title: str, figures: dict[str, float]) -> None:
    if not math.isfinite(figures["loss"]):
        raise InputError(f"{title}: the loss became {figures['loss']}; lower the learning rate")
    runner.log(title, figures)
