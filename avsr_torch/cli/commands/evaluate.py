"""`avsr evaluate`."""

from collections.abc import Sequence

from avsr_torch.jobs.evaluate import evaluate
from avsr_torch.jobs.hydra_main import run_command


def run(overrides: Sequence[str]) -> int:
    return run_command("evaluate", evaluate, overrides)
