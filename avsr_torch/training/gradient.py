"""Gradient descent in Lightning, for any parameters under any loss."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import pytorch_lightning as pl
import torch
from torch import Tensor, nn

from avsr_torch.errors import InputError
from avsr_torch.training.data.batches import Shuffled
from avsr_torch.training.running import ranks
from avsr_torch.training.running.callbacks import Bar, fit
from avsr_torch.training.running.runner import Runner

__all__ = ["Schedule", "Shuffled", "descend", "seeded"]

Loss = Callable[[Any], Tensor | Mapping[str, Tensor]]
"""Maps a batch to a mean over its items, or to named means: "loss" is minimised, and all are logged."""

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


class Descent(pl.LightningModule):
    """Takes one step on the parameters of `model` that are not frozen for each batch, and checkpoints each epoch."""

    def __init__(
        self, runner: Runner, title: str, model: nn.Module, batches: Shuffled, loss: Loss, schedule: Schedule, seed: int
    ) -> None:
        super().__init__()
        self.model, self._trained = model, [each for each in model.parameters() if each.requires_grad]
        self._runner, self._title, self._batches, self._loss = runner, title, batches, loss
        self._schedule, self._seed = schedule, seed
        self._figures: dict[str, list[Tensor]] = {}  # of this epoch's steps, by this rank's share of each
        self._moments: dict[str, Any] | None = None
        self.finished: list[dict[str, float]] = []  # each epoch's mean figures

    def resume(self, checkpoint: Mapping[str, Any]) -> None:
        self.model.load_state_dict(checkpoint["model"])
        self._moments, self.finished = checkpoint["optimizer"], checkpoint["finished"]
        for figures in self.finished:
            self._runner.log(self._title, figures)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        groups = [
            {"params": [each for each in self._trained if (each.ndim > 1) == decays], "weight_decay": decay}
            for decays, decay in ((True, self._schedule.weight_decay), (False, 0.0))
        ]
        # A fused step would undo float16's loss scaling only after the gradients have been clipped.
        optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.98), fused=self.trainer.precision != "16-mixed")
        if self._moments is not None:
            optimizer.load_state_dict(self._moments)
        return optimizer

    def on_train_epoch_start(self) -> None:
        self._batches.start(self._seed, len(self.finished))

    def training_step(self, batch: tuple[Any, float]) -> Tensor:
        items, share = batch
        figures = self._loss(items)
        figures = {"loss": figures} if isinstance(figures, Tensor) else figures
        for name, value in figures.items():
            self._figures.setdefault(name, []).append(share * value.detach().float())
        if ranks.count() == 1:
            return figures["loss"]
        # DDP takes the plain mean of the ranks, and waits for a gradient of every parameter, used or not.
        return figures["loss"] * share * ranks.count() + 0 * torch.stack([each.sum() for each in self._trained]).sum()

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        nn.utils.clip_grad_norm_(self._trained, _LARGEST_NORM, foreach=True)
        step, steps = self._batches.step, self._schedule.epochs * len(self._batches)
        for group in optimizer.param_groups:
            group["lr"] = self._schedule.learning_rate * min((step + 1) / (_WARM_UP * steps + 1), 1 - step / steps)

    def on_train_epoch_end(self) -> None:
        shares = ranks.gathered({name: float(torch.stack(values).mean()) for name, values in self._figures.items()})
        figures, self._figures = {name: sum(each[name] for each in shares) for name in self._figures}, {}
        if not math.isfinite(figures["loss"]):
            raise InputError(f"{self._title}: the loss became {figures['loss']}; lower the learning rate")
        self.finished.append(figures)
        moments = self.trainer.optimizers[0].state_dict() if len(self.finished) < self._schedule.epochs else None
        state = {"model": self.model.state_dict(), "optimizer": moments, "finished": self.finished}
        self._runner.checkpoints.save(state)
        self._runner.log(self._title, figures)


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
) -> None:
    """Minimise `loss` over those of `parameters` that are not frozen, and log each epoch under `title`.

    Their `model` is on the accelerator meanwhile, and stays in its mode (training or evaluation). Whatever draws from
    torch's generator, such as augmentation and dropout, follows from `seed`, the epoch and the rank. `loss` must keep
    nothing from one step to the next, since a rerun starts at any epoch.
    """
    trained = {each for each in parameters if each.requires_grad}
    if not (trained and schedule.epochs and len(batches)):
        return
    others = [each for each in model.parameters() if each.requires_grad and each not in trained]
    with seeded(seed), _frozen(others), Bar(title, schedule.epochs * len(batches)) as bar:
        module = Descent(runner, title, model, batches, loss, schedule, seed)
        runner.checkpoints.step(title, precision)
        if checkpoint := runner.checkpoints.load():
            module.resume(checkpoint)
            bar.advance(len(module.finished) * len(batches))
        if left := schedule.epochs - len(module.finished):
            fit(module, batches, runner.accelerator, bar, left, precision, together=True)
    model.zero_grad()
    model.load_state_dict(ranks.first(model.state_dict))  # batch statistics have seen each rank's own last batch


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seeds torch's generators, and restores the CPU's afterwards."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        yield


@contextmanager
def _frozen(parameters: list[nn.Parameter]) -> Iterator[None]:
    for each in parameters:
        each.requires_grad_(False)
    try:
        yield
    finally:
        for each in parameters:
            each.requires_grad_()
