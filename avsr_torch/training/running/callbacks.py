"""One `Trainer.fit` on this rank's device, in processes that are running already."""

import logging
import signal
import warnings
from collections.abc import Iterable
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.plugins.environments import LightningEnvironment
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from avsr_torch.training.running import ranks


class Bar(pl.Callback):
    """The progress of rank 0's batches."""

    def __init__(self, title: str, steps: int) -> None:
        columns = (
            TextColumn("{task.description:<44}", markup=False),
            BarColumn(20),
            MofNCompleteColumn(),
            TimeElapsedColumn(),
        )
        # No thread of its own, which a forked worker could inherit in the middle of a write.
        self._progress = Progress(*columns, console=Console(stderr=True, quiet=ranks.rank() > 0), auto_refresh=False)
        self._task = self._progress.add_task(title, total=steps)

    def __enter__(self) -> "Bar":
        self._progress.start()
        self._progress.console.show_cursor()  # a process that is killed would leave it hidden
        return self

    def __exit__(self, *error: object) -> None:
        self._progress.stop()

    def advance(self, steps: int) -> None:
        self._progress.update(self._task, advance=steps, refresh=True)

    def on_train_batch_end(self, *arguments: Any) -> None:
        self.advance(1)


def fit(
    module: pl.LightningModule,
    batches: Iterable[Any],
    accelerator: str,
    bar: Bar,
    epochs: int = 1,
    precision: Any = "32-true",
    together: bool = False,
) -> None:
    """`module` is on the accelerator meanwhile. With `together`, DDP averages each step's gradients over the ranks."""
    logging.getLogger("pytorch_lightning").setLevel(logging.WARNING)
    together = together and ranks.count() > 1
    with warnings.catch_warnings(), ranks.in_contact():
        # Advice on workers, optimisers and launchers does not apply here.
        warnings.filterwarnings("ignore", module="(pytorch_lightning|lightning_fabric)")
        trainer = pl.Trainer(
            accelerator=accelerator,
            devices=[torch.cuda.current_device()] if accelerator == "cuda" else 1,
            num_nodes=ranks.count() if together else 1,
            strategy="ddp" if together else "auto",
            plugins=[_Started(ranks.rank() if together else 0)],
            precision=precision,
            max_epochs=epochs,
            use_distributed_sampler=False,
            logger=False,
            callbacks=[bar, _OwnSignals()],
            enable_checkpointing=False,
            enable_model_summary=False,
            enable_progress_bar=False,
        )
        try:
            trainer.fit(module, batches)
        except SystemExit as stop:
            if isinstance(stop.__context__, KeyboardInterrupt):  # which Lightning turns into the status 1
                raise KeyboardInterrupt from None
            raise


class _Started(LightningEnvironment):
    """Shows each rank as a node with one device, whatever started it. Lightning then starts and requeues nothing."""

    def __init__(self, rank: int) -> None:
        super().__init__()
        self._rank = rank

    @property
    def creates_processes_externally(self) -> bool:
        return True

    def local_rank(self) -> int:
        return 0

    def node_rank(self) -> int:
        return self._rank

    def teardown(self) -> None:
        """The launcher's variables stay, for a sweep's next job."""


class _OwnSignals(pl.Callback):
    """Takes SIGTERM back from Lightning, whose handler waits for the other ranks, and then exits with the status 0."""

    def __init__(self) -> None:
        self._handler = signal.getsignal(signal.SIGTERM)

    def on_train_start(self, *arguments: Any) -> None:
        if signal.getsignal(signal.SIGTERM) is not self._handler:
            signal.signal(signal.SIGTERM, self._handler)
