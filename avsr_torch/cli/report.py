"""`avsr report`."""

from pathlib import Path
from typing import Any

from hydra.experimental.callback import Callback
from omegaconf import DictConfig

from avsr_torch.errors import InputError


def run(directory: Path) -> int:
    from avsr_torch.evaluation.report import write_report  # Hydra imports this module for every job

    print(write_report(directory))
    return 0


class SweepReport(Callback):
    """Ends a sweep with the report of all its jobs."""

    def on_multirun_end(self, config: DictConfig, **kwargs: Any) -> None:
        from avsr_torch.evaluation.report import write_report

        try:
            print(f"Report of the sweep: {write_report(Path(str(config.hydra.sweep.dir)))}")
        except InputError as error:
            print(f"No report of the sweep: {error}")
