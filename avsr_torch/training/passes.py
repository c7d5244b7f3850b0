"""Passes over a corpus in Lightning: each adds up statistics batch by batch, then acts on their total."""

import logging
import signal
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.loggers import CSVLogger
from pytorch_lightning.utilities.exceptions import SIGTERMException
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from torch import nn
from torch.utils.data import DataLoader

from avsr_torch.errors import InputError

Statistics = Mapping[Any, Any]
"""Nested mappings of things that `+` accumulates: float64 tensors, numbers and lists."""


class Batches(pl.LightningDataModule):
    """Calls `load` on each group of items, in `workers` processes if that is not 0."""

    def __init__(self, groups: Sequence[Any], load: Callable[[Any], Any], workers: int = 0) -> None:
        super().__init__()
        self.groups, self.load, self.workers = groups, load, workers

    def train_dataloader(self) -> DataLoader:
        groups: Any = self.groups
        return DataLoader(groups, batch_size=None, collate_fn=self.load, num_workers=min(self.workers, len(groups)))


class Accumulation(pl.LightningModule):
    """One epoch sums `collect(batch)` and hands the total to `update`."""

    def __init__(
        self,
        model: nn.Module,
        collect: Callable[[Any], Statistics],
        update: Callable[[Statistics], None],
    ) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.model, self._collect, self._update = model, collect, update
        # Not a buffer: DDP would overwrite it with the first rank's.
        self._total: Statistics = {}

    def configure_optimizers(self) -> None:
        return None

    @torch.no_grad()
    def training_step(self, batch: Any) -> None:
        self._total = _added(self._total, self._collect(batch))

    @torch.no_grad()
    def on_train_epoch_end(self) -> None:
        total, self._total = self._total, {}
        self._update(total)


class Runner:
    """Runs each stage as one `Trainer.fit`, with a progress bar, and keeps the figures that the stages log.

    Args:
        directory: where `metrics.csv` is written.
        accelerator: "cpu", "cuda", or "auto" for CUDA where there is a GPU.
    """

    def __init__(self, directory: Path, accelerator: str = "auto") -> None:
        if accelerator not in ("auto", "cpu", "cuda") or (accelerator == "cuda" and not torch.cuda.is_available()):
            raise InputError(f"trainer.accelerator={accelerator} is not available here: choose auto or cpu")
        self.accelerator = "cuda" if accelerator != "cpu" and torch.cuda.is_available() else "cpu"
        self.directory = directory
        self.logger = CSVLogger(directory, name="", version="")
        self.history: list[tuple[str, dict[str, float]]] = []
        logging.getLogger("pytorch_lightning").setLevel(logging.WARNING)

    def run(
        self,
        title: str,
        model: nn.Module,
        batches: Batches,
        collect: Callable[[Any], Statistics],
        update: Callable[[Statistics], None],
        passes: int = 1,
    ) -> None:
        """`model` is on the accelerator while `collect` and `update` run, and on the CPU afterwards."""
        self.fit(title, Accumulation(model, collect, update), batches, passes)

    def fit(self, title: str, module: pl.LightningModule, batches: Batches, passes: int) -> None:
        with warnings.catch_warnings(), _Bar(title, passes * len(batches.groups)) as bar:
            # Advice for gradient training, such as on workers and optimisers, does not apply to these passes.
            warnings.filterwarnings("ignore", module="(pytorch_lightning|lightning_fabric)")
            trainer = pl.Trainer(
                accelerator=self.accelerator,
                devices=1,
                max_epochs=passes,
                logger=False,
                callbacks=[bar],
                enable_checkpointing=False,
                enable_model_summary=False,
                enable_progress_bar=False,
            )
            try:
                trainer.fit(module, datamodule=batches)
            except SIGTERMException:  # its exit status is 0, as if training had finished
                raise SystemExit(128 + signal.SIGTERM) from None

    def total(self, title: str, model: nn.Module, batches: Batches, collect: Callable[[Any], Statistics]) -> Statistics:
        """The sum of `collect(batch)` over one pass."""
        totals: list[Statistics] = []
        self.run(title, model, batches, collect, totals.append)
        return totals[0]

    def log(self, title: str, figures: dict[str, float]) -> None:
        row: dict[str, Any] = {"stage": title, **figures}
        self.logger.log_metrics(row, step=len(self.history))
        self.logger.save()
        self.history.append((title, figures))


class _Bar(pl.Callback):
    def __init__(self, title: str, steps: int) -> None:
        columns = (
            TextColumn("{task.description:<44}", markup=False),
            BarColumn(20),
            MofNCompleteColumn(),
            TimeElapsedColumn(),
        )
        # No thread of its own, which a forked worker could inherit in the middle of a write.
        self._progress = Progress(*columns, console=Console(stderr=True), auto_refresh=False)
        self._task = self._progress.add_task(title, total=steps)

    def __enter__(self) -> "_Bar":
        self._progress.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._progress.stop()

    def on_train_batch_end(self, *arguments: Any) -> None:
        self._progress.update(self._task, advance=1, refresh=True)


def _added(total: Any, more: Any) -> Any:
    if isinstance(total, Mapping):
        return {**total, **{key: _added(total[key], value) if key in total else value for key, value in more.items()}}
    return total + more
