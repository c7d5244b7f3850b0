"""Runs the fits and passes of one training run."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar

import pytorch_lightning as pl
import torch
from torch import nn
from torch.utils.data import DataLoader

from avsr_torch.data.cache import FeatureCache
from avsr_torch.errors import InputError
from avsr_torch.training.data.batches import Batches
from avsr_torch.training.modules.base import PRECISIONS, SpeechModule
from avsr_torch.training.modules.statistics import StatisticsModule
from avsr_torch.training.running import ranks, trainers
from avsr_torch.training.running.callbacks import EpochCheckpoint, RunSteps
from avsr_torch.training.running.checkpoints import Checkpoints
from avsr_torch.training.running.history import write_metrics
from avsr_torch.training.running.passes import Statistics, for_each_item, summed
from avsr_torch.training.running.progress import ProgressBar

T = TypeVar("T")

_PRECISIONS = ("auto", *PRECISIONS)


class Runner:
    """Gives each fit of a recipe its own `Trainer`, resumes it from its checkpoint, and keeps what it logs.

    Every rank runs every stage. But `collect` and `compute` see only that rank's batches, so they must change nothing:
    all that they find goes into what they return. A model is on the accelerator only during a call.

    Args:
        directory: where `metrics.csv` and `checkpoints/` are written.
        accelerator: "auto", "cpu" or "cuda".
        precision: of networks in training. "auto" is bfloat16 where the hardware has it.
        key: a digest of all that the run depends on. Without one, the run can't be resumed.
        callbacks: for every fit that logs `train_loss`.
        trainer: any other arguments of `pytorch_lightning.Trainer`, such as `logger` or `gradient_clip_val`.
    """

    def __init__(
        self,
        directory: str | PathLike[str],
        accelerator: str = "auto",
        precision: str = "auto",
        key: str | None = None,
        callbacks: Sequence[pl.Callback] | pl.Callback = (),
        **trainer: Any,
    ) -> None:
        if precision not in _PRECISIONS:
            raise InputError(f"trainer.precision must be one of {', '.join(_PRECISIONS)}, got {precision!r}")
        self.directory, self.accelerator = Path(directory), trainers.available(accelerator)
        self.precision = trainers.native_precision(self.accelerator) if precision == "auto" else precision
        self.checkpoints = Checkpoints(self.directory / "checkpoints", key)
        self.history: list[tuple[str, dict[str, float]]] = []
        self._callbacks, self._arguments = trainers.listed(callbacks), trainer
        with trainers.quietly():  # a wrong argument shows now, and not after minutes of decoding
            trainers.make_trainer(self.accelerator, trainer, self._callbacks)

    def fit(
        self,
        title: str,
        module: SpeechModule,
        loader: DataLoader[Any],
        epochs: int,
        dev: Batches | None = None,
        **defaults: Any,
    ) -> None:
        """Fit `module`, or restore it from where an earlier run of the same `key` got to.

        Args:
            dev: on which `val_wer` is measured after each epoch, if there is a logger or a callback to read it.
            defaults: arguments of `Trainer`, which the user's own override.
        """
        shapes = [list(tensor.shape) for tensor in module.state_dict().values()]
        steps = len(loader) if module.automatic_optimization else None  # a sum does not depend on its batches
        path = self.checkpoints.next(title, shapes, steps, defaults)
        finished = path and path.with_suffix(".done.ckpt")
        own = self._arguments if module.automatic_optimization else trainers.for_sums(self._arguments)
        # Under `max_steps`, Lightning resumes as if within an epoch: it skips that epoch's start, or the whole of it.
        usable = [finished, path] if (defaults | own).get("max_steps", -1) == -1 else [finished]
        saved = ranks.first(lambda: next((p for p in usable if p and self.checkpoints.is_sound(p)), None))
        if saved:
            checkpoint = torch.load(saved, "cpu", weights_only=True)
            self.history[:] = checkpoint["history"]
            if saved == finished:
                module.load_state_dict(checkpoint["state_dict"])
                return ranks.first(self._write_metrics)
        first_step = len(self.history) - (checkpoint["epoch"] + 1 if saved else 0)
        module.on_epoch = lambda figures: self.log(title, figures)

        has_readers = self._callbacks or own.get("logger")
        validation = dev.loader() if dev and dev.groups and has_readers else None
        folder = self.directory / "stages" / "-".join([f"{first_step:03}", *re.findall(r"\w+", title)])
        arguments = {"max_epochs": epochs, "default_root_dir": folder} | defaults | own
        if validation is None:
            arguments["limit_val_batches"] = 0
        with trainers.quietly(), ProgressBar(title, epochs * len(loader)) as bar:
            callbacks = [bar, EpochCheckpoint(path, self.history)]
            if module.has_loss:
                callbacks[:0] = [
                    RunSteps(first_step),
                    *trainers.for_one_fit(self._callbacks, validation is not None, module.automatic_optimization),
                ]
            trainer = trainers.make_trainer(self.accelerator, arguments, callbacks)
            trainer.fit(module, loader, validation, ckpt_path=saved, weights_only=True)
        if path and finished:
            ranks.first(lambda: path.exists() and path.replace(finished))
        return None

    def run(
        self,
        title: str,
        model: nn.Module,
        batches: Batches,
        collect: Callable[[Any], Statistics],
        update: Callable[[Statistics], None],
        passes: int = 1,
    ) -> None:
        """After each pass, call `update` on the sum of `collect(batch)`.

        `update` changes nothing but the values in `model.state_dict()`, which are all that a rerun restores.
        """
        self.fit(title, StatisticsModule(model, collect, update), batches.loader(), passes)

    def total(self, title: str, model: nn.Module, batches: Batches, collect: Callable[[Any], Statistics]) -> Statistics:
        """The sum of `collect(batch)` over one pass, on the CPU."""
        with self._on_accelerator(model):
            return summed(title, batches, collect, self.accelerator)

    def map(self, title: str, model: nn.Module, batches: Batches, compute: Callable[[Any], Sequence[T]]) -> list[T]:
        """A result for each example of `Corpus.batches`, in their order. `compute` returns its tensors on the CPU."""
        with self._on_accelerator(model):
            return for_each_item(title, batches, compute, self.accelerator)

    @contextmanager
    def scratch(self) -> Iterator[FeatureCache]:
        """An empty cache that lasts as long as the block."""
        with self.checkpoints.scratch() as folder:
            yield FeatureCache(folder)

    def log(self, title: str, figures: dict[str, float]) -> None:
        """Add a row to `metrics.csv`."""
        self.history.append((title, figures))
        ranks.first(self._write_metrics)

    def _write_metrics(self) -> None:
        write_metrics(self.history, self.directory / "metrics.csv")

    @contextmanager
    def _on_accelerator(self, model: nn.Module) -> Iterator[None]:
        model.to(self.accelerator)
        try:
            yield
        finally:
            model.cpu()
