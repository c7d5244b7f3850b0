"""One line of progress for each fit or pass."""

from typing import Any, Self

import pytorch_lightning as pl
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from avsr_torch.training.running import ranks


class ProgressBar(pl.Callback):
    """Counts rank 0's batches while its `with` block lasts, through all epochs of a fit."""

    def __init__(self, title: str, steps: int) -> None:
        name = TextColumn("{task.description:<44}", markup=False)
        columns = name, BarColumn(20), MofNCompleteColumn(), TimeElapsedColumn()
        # No thread of its own, which a forked worker could inherit in the middle of a write.
        self._progress = Progress(*columns, console=Console(stderr=True, quiet=ranks.rank() > 0), auto_refresh=False)
        self._task = self._progress.add_task(title, total=steps)

    def __enter__(self) -> Self:
        self._progress.start()
        self._progress.console.show_cursor()  # a process that is killed would leave it hidden
        return self

    def __exit__(self, *error: object) -> None:
        self._progress.stop()

    def advance(self, steps: int) -> None:
        self._progress.update(self._task, advance=steps, refresh=True)

    def on_train_epoch_start(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        steps = trainer.num_training_batches
        self._progress.update(self._task, completed=trainer.current_epoch * steps)

    def on_train_batch_end(self, *arguments: Any) -> None:
        self.advance(1)
