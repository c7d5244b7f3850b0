"""`avsr train`."""

from collections.abc import Sequence

from avsr_torch.jobs.hydra_main import run_command
from avsr_torch.jobs.train import train


def run(overrides: Sequence[str]) -> int:
    return run_command("train", train, overrides)
