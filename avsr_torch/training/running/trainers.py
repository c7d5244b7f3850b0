"""Makes the `Trainer` of each fit from a user's arguments."""

import copy
import logging
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.callbacks import (
    Checkpoint,
    EarlyStopping,
    GradientAccumulationScheduler,
    LearningRateMonitor,
    StochasticWeightAveraging,
    Timer,
)
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from avsr_torch.errors import InputError
from avsr_torch.training.running import ranks
from avsr_torch.training.running.callbacks import KeepSignalHandler, RunningRanks

# A sum must see every clip, exactly, and has no gradients.
_ONLY_FOR_GRADIENTS = {
    *("gradient_clip_val", "gradient_clip_algorithm", "accumulate_grad_batches", "strategy", "sync_batchnorm"),
    *("max_epochs", "min_epochs", "max_steps", "min_steps", "max_time"),
    *("limit_train_batches", "overfit_batches", "val_check_interval", "check_val_every_n_epoch", "fast_dev_run"),
}
_CALLBACKS_FOR_GRADIENTS = GradientAccumulationScheduler, LearningRateMonitor, StochasticWeightAveraging, Timer


def make_trainer(accelerator: str, arguments: Mapping[str, Any], callbacks: Sequence[pl.Callback]) -> pl.Trainer:
    """One on this rank's device, among the ranks that are running already."""
    if given := sorted({"devices", "num_nodes"} & set(arguments)):
        raise InputError(f"{given[0]} is an argument of `launch`, which starts the ranks that a Runner then uses")
    quiet = {"enable_model_summary": False, "enable_progress_bar": False, "num_sanity_val_steps": 0, "logger": False}
    settings: dict[str, Any] = quiet | {"strategy": "ddp" if ranks.count() > 1 else "auto"} | dict(arguments)
    settings |= {"plugins": [*listed(arguments.get("plugins")), RunningRanks()], "enable_checkpointing": True}
    devices = [torch.cuda.current_device()] if accelerator == "cuda" else 1
    try:
        return pl.Trainer(
            accelerator=accelerator,
            devices=devices,
            num_nodes=ranks.count(),
            callbacks=[*callbacks, KeepSignalHandler()],
            **settings,
        )
    except (TypeError, ValueError, MisconfigurationException) as error:
        raise InputError(f"bad settings under trainer: {error}") from None


def for_sums(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Those of a user's `Trainer` arguments that apply to a fit which sums statistics."""
    return {name: value for name, value in arguments.items() if name not in _ONLY_FOR_GRADIENTS}


def for_one_fit(callbacks: Sequence[pl.Callback], validates: bool, has_gradients: bool) -> list[pl.Callback]:
    """Those that watch for a best value start afresh in each fit, and skip the fits that have no `val_wer`."""
    callbacks = [each for each in callbacks if has_gradients or not isinstance(each, _CALLBACKS_FOR_GRADIENTS)]
    watching = [each for each in callbacks if isinstance(each, Checkpoint | EarlyStopping)]
    return [*(each for each in callbacks if each not in watching), *(copy.deepcopy(watching) if validates else ())]


def listed(value: Any) -> list[Any]:
    """An argument of `Trainer` that may be one object, several or none."""
    return list(value) if isinstance(value, list | tuple) else [value] if value else []


@contextmanager
def quietly() -> Iterator[None]:
    """Without Lightning's banner, and its advice on workers, launchers and folders, for every one of many fits."""
    logger = logging.getLogger("pytorch_lightning")
    level = logger.level
    logger.setLevel(logging.WARNING)
    try:
        with warnings.catch_warnings(), ranks.in_contact():
            warnings.filterwarnings("ignore", module="(pytorch_lightning|lightning_fabric)")
            yield
    except SystemExit as stop:
        if isinstance(stop.__context__, KeyboardInterrupt):  # which Lightning turns into the status 1
            raise KeyboardInterrupt from None
        raise
    finally:
        logger.setLevel(level)


def available(accelerator: str) -> str:
    """The kind of device that `accelerator` stands for on this machine."""
    if accelerator not in ("auto", "cpu") and not (accelerator in ("cuda", "gpu") and torch.cuda.is_available()):
        raise InputError(f"trainer.accelerator={accelerator} is not available here: choose auto or cpu")
    return "cuda" if accelerator != "cpu" and torch.cuda.is_available() else "cpu"


def native_precision(accelerator: str) -> str:
    """bfloat16 where the hardware has it. Elsewhere it is emulated, and slower than float32."""
    if accelerator == "cuda":
        return "bf16-mixed" if torch.cuda.is_bf16_supported(including_emulation=False) else "32-true"
    return "bf16-mixed" if torch.cpu.get_capabilities().get("avx512_bf16") else "32-true"
