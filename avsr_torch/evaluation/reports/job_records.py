"""`job.json`: the outcome of one job of a sweep."""

from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from avsr_torch.errors import InputError, writing
from avsr_torch.evaluation.experiments.results import read_json, write_json

RECORD = "job.json"
NO_EFFECT_ON_RESULTS = ("output_dir", "overwrite", "cache_dir", "cache_limit_gb")


@dataclass(frozen=True)
class Job:
    identity: str  # a digest of all that its output depends on
    sweep: str  # when the last sweep that asked for it began
    number: int  # in that sweep
    overrides: list[str]
    finished: bool = False
    wer: float | None = None
    error: str | None = None

    def write(self, folder: Path) -> None:
        with writing(folder):
            write_json(folder / RECORD, asdict(self))


def jobs_in(directory: Path) -> dict[Path, Job]:
    """By folder, in the order of their numbers."""
    jobs = {}
    for folder in sorted((path.parent for path in directory.glob(f"*/{RECORD}")), key=natural_order):
        with suppress(InputError, TypeError):  # a folder with a damaged record is left alone, like any other
            jobs[folder] = Job(**read_json(folder / RECORD))
    return jobs


def natural_order(folder: Path) -> tuple[int, str]:
    """Sorts 9 before 10."""
    return len(folder.name), folder.name
