"""From a job's `trainer`, `logger` and `callbacks` settings to a `Runner`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from omegaconf import DictConfig
from pytorch_lightning.loggers import WandbLogger

from avsr_torch.jobs.config import instantiate, plain
from avsr_torch.training import Runner
from avsr_torch.training.running import ranks
from avsr_torch.training.running.trainers import listed

RANK_SETTINGS = ("devices", "num_nodes", "timeout")
"""Those under `trainer` that start the ranks. All others are arguments of each fit's `Trainer`."""


@contextmanager
def training_runner(config: DictConfig, directory: Path, key: str) -> Iterator[Runner]:
    arguments = instantiate({name: value for name, value in plain(config.trainer).items() if name not in RANK_SETTINGS})
    loggers = [_logger(node, directory) for node in plain(config.logger).values() if node is not None]
    loggers += [each for each in listed(arguments.pop("logger", None)) if each is not True]
    callbacks = [*filter(None, instantiate(config.callbacks).values()), *listed(arguments.pop("callbacks", None))]
    runner = Runner(directory, key=key, callbacks=callbacks, logger=loggers or False, **arguments)
    for logger in loggers:
        logger.log_hyperparams(plain(config))
    try:
        yield runner
    finally:
        for logger in loggers:
            if isinstance(logger, WandbLogger) and ranks.rank() == 0:  # or a sweep's next job would log to this run
                logger.experiment.finish()


def testing_runner(config: DictConfig, directory: Path) -> Runner:
    return Runner(directory, config.trainer.accelerator, config.trainer.precision)


def _logger(node: dict[str, Any], directory: Path) -> Any:
    return instantiate(node | {"save_dir": str(directory)} if node.get("save_dir", "") is None else node)
