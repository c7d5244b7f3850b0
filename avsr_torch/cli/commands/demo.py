"""`avsr demo`."""

from pathlib import Path

from avsr_torch.jobs.demo import run_demo


def run(out: Path | None) -> int:
    run_demo(out)
    return 0
