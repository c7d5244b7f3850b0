"""Gives each job of a sweep a folder of its own, and keeps its outcome there in `job.json`."""

from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from itertools import count
from pathlib import Path

from filelock import FileLock

from avsr_torch.errors import InputError
from avsr_torch.evaluation.results import read_json, write_json

RECORD = "job.json"
BESIDE_RESULTS = ("output_dir", "overwrite", "cache_dir")  # settings that change no result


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
        write_json(folder / RECORD, asdict(self))


def jobs_in(directory: Path) -> dict[Path, Job]:
    """By folder, in the order of their numbers."""
    jobs = {}
    for folder in sorted((path.parent for path in directory.glob(f"*/{RECORD}")), key=natural):
        with suppress(InputError, TypeError):  # a folder with a damaged record is left alone, like any other
            jobs[folder] = Job(**read_json(folder / RECORD))
    return jobs


def natural(folder: Path) -> tuple[int, str]:
    return len(folder.name), folder.name


def claim(directory: Path, proposed: Path, job: Job) -> tuple[Path, Job]:
    """The folder where an earlier sweep began this job, or else a free one, with the job as far as it has got.

    Every node of a job, and a job that is requeued, gets the same answer.
    """
    with FileLock(directory / ".lock"):
        jobs = jobs_in(directory)
        same = {folder: each for folder, each in jobs.items() if each.identity == job.identity}
        if own := [folder for folder, each in same.items() if (each.sweep, each.number) == (job.sweep, job.number)]:
            folder, job = own[0], same[own[0]]
        else:
            if earlier := [folder for folder, each in same.items() if each.sweep != job.sweep]:
                folder = earlier[0]
                job = replace(job, finished=same[folder].finished, wer=same[folder].wer)
            else:
                folder = _free(directory, proposed, {f for f, each in jobs.items() if _is_spent(f, each, job.sweep)})
            job.write(folder)
        with suppress(OSError):
            proposed.rmdir()  # Hydra made it, and it is still empty if the job went elsewhere
    return folder, job


def _is_spent(folder: Path, job: Job, sweep: str) -> bool:
    """Whether a job of an earlier sweep failed before it made anything."""
    return job.error is not None and job.sweep != sweep and [path.name for path in folder.iterdir()] == [RECORD]


def _free(directory: Path, proposed: Path, spent: set[Path]) -> Path:
    def is_free(folder: Path) -> bool:
        return folder in spent or not folder.exists() or (folder.is_dir() and not any(folder.iterdir()))

    if proposed.parent == directory and is_free(proposed):
        return proposed
    return next(filter(is_free, (directory / str(number) for number in count())))
