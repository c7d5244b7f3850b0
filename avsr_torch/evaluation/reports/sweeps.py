"""Gives each job of a sweep a folder of its own, and keeps its outcome there in `job.json`."""

import logging
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from avsr_torch.errors import InputError, writing
from avsr_torch.evaluation.experiments.results import read_json, write_json

log = logging.getLogger(__name__)

RECORD, _LOCKS = "job.json", ".locks"
BESIDE_RESULTS = ("output_dir", "overwrite", "cache_dir", "cache_limit_gb")  # settings that change no result


@dataclass(frozen=True)
class Job:
    identity: str  # a digest of all that its output depends on
    sweep: str  # when the last sweep that asked for it began
    number: int  # in that sweep
    overrides: list[str]
    finished: bool = False
    wer: float | None = None
    error: str | None = None

    @property
    def key(self) -> str:
        return f"{re.sub('[^0-9]', '', self.sweep)}-{self.number}"

    def write(self, folder: Path) -> None:
        with writing(folder):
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


@contextmanager
def claim(directory: Path, proposed: Path, job: Job, first_task: bool = True) -> Iterator[tuple[Path, Job]]:
    """The folder where an earlier sweep began this job, or else a free one, with the job as far as it has got.

    Every task of a job, and a job that is requeued, gets the same answer. If another sweep is running the same job,
    this waits for it.
    """
    (directory / _LOCKS).mkdir(parents=True, exist_ok=True)
    with ExitStack() as held:
        while True:
            with FileLock(directory / _LOCKS / "folders"):
                folder, before = _place(directory, proposed, job)
                if before is None or before.key == job.key or not _is_running(directory, before):
                    if before is not None and before.finished:
                        job = replace(job, identity=before.identity, finished=True, wer=before.wer)
                    if first_task:
                        held.enter_context(_lock(directory, job))
                    if first_task or before is None or before.key != job.key:  # else the first may have failed already
                        job.write(folder)
                    with suppress(OSError):
                        proposed.rmdir()  # Hydra made it, and it is still empty if the job went elsewhere
                    break
            log.info("Waiting for %s, where another sweep is running the same job", folder)
            with _lock(directory, before):
                pass
        yield folder, job


def _place(directory: Path, proposed: Path, job: Job) -> tuple[Path, Job | None]:
    """The job's folder, and its record there if it was begun before."""
    jobs = jobs_in(directory)
    own = [folder for folder, each in jobs.items() if each.key == job.key]
    earlier = [folder for folder, each in jobs.items() if each.identity == job.identity and each.sweep != job.sweep]
    if begun := own or earlier:
        return begun[0], jobs[begun[0]]
    return _free(directory, proposed, {f for f, each in jobs.items() if _is_spent(f, each, job.sweep)}), None


def _lock(directory: Path, job: Job) -> FileLock:
    return FileLock(directory / _LOCKS / job.key)


def _is_running(directory: Path, job: Job) -> bool:
    try:
        with _lock(directory, job).acquire(blocking=False):
            return False
    except Timeout:
        return True


def _is_spent(folder: Path, job: Job, sweep: str) -> bool:
    """Whether a job of an earlier sweep failed before it made anything."""
    return job.error is not None and job.sweep != sweep and [path.name for path in folder.iterdir()] == [RECORD]


def _free(directory: Path, proposed: Path, spent: set[Path]) -> Path:
    def is_free(folder: Path) -> bool:
        return folder in spent or not folder.exists() or (folder.is_dir() and not any(folder.iterdir()))

    if proposed.parent == directory and is_free(proposed):
        return proposed
    return next(filter(is_free, (directory / str(number) for number in count())))
