"""Gives each job of a sweep its folder, also when jobs start at once on several machines."""

import logging
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from itertools import chain, count
from pathlib import Path

from filelock import FileLock, Timeout

from avsr_torch.evaluation.reports.job_records import RECORD, Job, jobs_in

log = logging.getLogger(__name__)

_LOCKS = ".locks"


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
                folder, before = _find_folder(directory, proposed, job)
                is_own = before is not None and _key(before) == _key(job)
                if before is None or is_own or not _is_running(directory, before):
                    if before is not None and before.finished:
                        job = replace(job, identity=before.identity, finished=True, wer=before.wer)
                    if first_task:
                        held.enter_context(_lock(directory, job))
                    if first_task or not is_own:  # a later task must not overwrite the first one's error
                        job.write(folder)
                    with suppress(OSError):
                        proposed.rmdir()  # Hydra made it, and it is still empty if the job went elsewhere
                    break
            log.info("Waiting for %s, where another sweep is running the same job", folder)
            with _lock(directory, before):
                pass
        yield folder, job


def _find_folder(directory: Path, proposed: Path, job: Job) -> tuple[Path, Job | None]:
    """The job's folder, and its record there if it was begun before."""
    jobs = jobs_in(directory)
    own = [folder for folder, each in jobs.items() if _key(each) == _key(job)]
    earlier = [folder for folder, each in jobs.items() if each.identity == job.identity and each.sweep != job.sweep]
    if begun := own or earlier:
        return begun[0], jobs[begun[0]]

    def is_free(folder: Path) -> bool:
        """Empty, but for the record of an earlier sweep's job that failed."""
        failed = folder in jobs and jobs[folder].error is not None and jobs[folder].sweep != job.sweep
        if not folder.is_dir():
            return not folder.exists()
        return all(failed and path.name == RECORD for path in folder.iterdir())

    numbered = (directory / str(number) for number in count())
    return next(filter(is_free, chain([proposed] if proposed.parent == directory else [], numbered))), None


def _key(job: Job) -> str:
    return f"{re.sub('[^0-9]', '', job.sweep)}-{job.number}"


def _lock(directory: Path, job: Job) -> FileLock:
    return FileLock(directory / _LOCKS / _key(job))


def _is_running(directory: Path, job: Job) -> bool:
    try:
        with _lock(directory, job).acquire(blocking=False):
            return False
    except Timeout:
        return True
