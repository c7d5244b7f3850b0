"""`avsr report`."""

from pathlib import Path

from avsr_torch.evaluation.reports.page import summary


def run(directory: Path) -> int:
    """Print a sweep's ranking, and then the path of the page."""
    print(summary(directory))
    return 0
