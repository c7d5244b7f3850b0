"""Passes over a corpus in Lightning: each adds up statistics batch by batch, then acts on their total."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.loggers.csv_logs import ExperimentWriter
from torch import nn
from torch.utils.data import DataLoader

from avsr_torch.data.cache import FeatureCache
from avsr_torch.errors import InputError
from avsr_torch.training.data.forks import end_with_parent
from avsr_torch.training.modules.statistics import Statistics, Sum, has_lists
from avsr_torch.training.running import ranks
from avsr_torch.training.running.callbacks import Bar, fit
from avsr_torch.training.running.checkpoints import Checkpoints, writing

__all__ = ["Batches", "Runner", "Statistics"]


@dataclass
class Batches:
    """Calls `load` on each group of items, in `workers` processes if that is not 0."""

    groups: Sequence[Any]
    load: Callable[[Any], Any]
    workers: int = 0

    def loader(self, numbers: Sequence[int]) -> DataLoader:
        groups: Any = [self.groups[number] for number in numbers]
        workers = min(self.workers, len(groups))
        return DataLoader(groups, None, collate_fn=self.load, num_workers=workers, worker_init_fn=_start_worker)


def _start_worker(number: int) -> None:
    end_with_parent()


class Accumulation(pl.LightningModule):
    """Hands each batch to `step`. It has no gradients to average, so no step waits for another rank."""

    def __init__(self, model: nn.Module, step: Callable[[Any], None]) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.model, self._step = model, step

    def configure_optimizers(self) -> None:
        return None

    @torch.no_grad()
    def training_step(self, batch: Any) -> None:
        self._step(batch)


class Runner:
    """Shares each pass among the ranks, keeps its total for a rerun, and keeps the figures that the stages log.

    Every rank runs every stage. But `collect` sees only that rank's batches, and on a rerun perhaps none, so it must
    change nothing: all that it finds goes into what it returns.

    Args:
        directory: where `metrics.csv` and `checkpoints/` are written.
        accelerator, precision: see `conf/trainer/default.yaml`.
        key: a digest of all that the run depends on. Without one, no checkpoints are kept.
    """

    def __init__(
        self, directory: Path, accelerator: str = "auto", precision: str = "auto", key: str | None = None
    ) -> None:
        self.directory, self.accelerator = directory, available(accelerator)
        native = "bf16-mixed" if _has_bfloat16(self.accelerator) else "32-true"
        self.precision = native if precision == "auto" else precision
        self.checkpoints = Checkpoints(directory / "checkpoints", key)
        self.history: list[tuple[str, dict[str, float]]] = []
        self._metrics: ExperimentWriter | None = None

    def run(
        self,
        title: str,
        model: nn.Module,
        batches: Batches,
        collect: Callable[[Any], Statistics],
        update: Callable[[Statistics], None],
        passes: int = 1,
    ) -> None:
        """`model` is on the accelerator while `collect` runs. For `update`, it and the total are on the CPU."""
        steps = len(Sum(len(batches.groups)).own)
        with Bar(title, passes * steps) as bar:
            for _ in range(passes):
                self.checkpoints.step(title)
                total = self.checkpoints.load()
                if total is None:
                    total = self._pass(model, batches, collect, bar)
                    if not has_lists(total):  # which grow with the corpus, and may hold anything
                        self.checkpoints.save(total)
                else:
                    bar.advance(steps)
                with torch.no_grad():
                    update(total)

    def _pass(self, model: nn.Module, batches: Batches, collect: Callable[[Any], Statistics], bar: Bar) -> Statistics:
        """Each batch stays whole and goes to one rank, so the number of ranks changes no result."""
        total = Sum(len(batches.groups))
        if total.own:
            module = Accumulation(model, lambda batch: total.add(collect(batch)))
            fit(module, batches.loader(total.own), self.accelerator, bar)
        return total.over_ranks()

    def total(self, title: str, model: nn.Module, batches: Batches, collect: Callable[[Any], Statistics]) -> Statistics:
        """The sum of `collect(batch)` over one pass."""
        totals: list[Statistics] = []
        self.run(title, model, batches, collect, totals.append)
        return totals[0]

    @contextmanager
    def scratch(self) -> Iterator[FeatureCache]:
        """An empty cache that lasts as long as the block."""
        with self.checkpoints.scratch() as folder:
            yield FeatureCache(folder)

    def log(self, title: str, figures: dict[str, float]) -> None:
        ranks.first(partial(self._write_metrics, {"stage": title, **figures}))
        self.history.append((title, figures))

    def _write_metrics(self, row: dict[str, Any]) -> None:
        with writing(self.directory):
            if self._metrics is None:
                with warnings.catch_warnings(action="ignore"):  # that the folder is not empty
                    self._metrics = ExperimentWriter(str(self.directory))
            self._metrics.log_metrics(row, len(self.history))
            self._metrics.save()


def available(accelerator: str) -> str:
    """The kind of device that `accelerator` stands for on this machine."""
    if accelerator not in ("auto", "cpu", "cuda") or (accelerator == "cuda" and not torch.cuda.is_available()):
        raise InputError(f"trainer.accelerator={accelerator} is not available here: choose auto or cpu")
    return "cuda" if accelerator != "cpu" and torch.cuda.is_available() else "cpu"


def _has_bfloat16(accelerator: str) -> bool:
    """Elsewhere it is emulated, and slower than float32."""
    if accelerator == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))
