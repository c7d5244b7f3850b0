"""What `Runner` adds to each `Trainer`."""

import signal
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
from pytorch_lightning.plugins.environments import LightningEnvironment

from avsr_torch.errors import writing
from avsr_torch.training.running import ranks


class EpochCheckpoint(pl.callbacks.Checkpoint):
    """Saves the fit after each epoch, with the run's `history` so far. With no `path`, it saves nothing."""

    def __init__(self, path: Path | None, history: list[tuple[str, dict[str, float]]]) -> None:
        self._path, self._history = path, history

    def on_save_checkpoint(self, trainer: pl.Trainer, module: pl.LightningModule, checkpoint: dict[str, Any]) -> None:
        checkpoint["history"] = self._history

    def on_train_epoch_end(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        if self._path is not None:
            with writing(self._path.parent):
                trainer.save_checkpoint(self._path)


class RunSteps(pl.Callback):
    """Makes the loggers count epochs from `first`, so that the fits of a run follow each other on one axis."""

    def __init__(self, first: int) -> None:
        self._first = first

    def on_train_epoch_end(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        module.log("step", float(self._first + trainer.current_epoch), sync_dist=True)

    def on_validation_epoch_end(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        self.on_train_epoch_end(trainer, module)


class KeepSignalHandler(pl.Callback):
    """Takes SIGTERM back from Lightning, whose handler waits for the other ranks, and then exits with the status 0."""

    def __init__(self) -> None:
        self._handler = signal.getsignal(signal.SIGTERM)

    def on_train_start(self, *arguments: Any) -> None:
        if signal.getsignal(signal.SIGTERM) is not self._handler:
            signal.signal(signal.SIGTERM, self._handler)


class RunningRanks(LightningEnvironment):
    """Shows each rank as a node with one device, whatever started it. Lightning then starts and requeues nothing."""

    @property
    def creates_processes_externally(self) -> bool:
        return True

    def local_rank(self) -> int:
        return 0

    def node_rank(self) -> int:
        return ranks.rank()

    def teardown(self) -> None:
        """The launcher's variables stay, for the next fit."""
