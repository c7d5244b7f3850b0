"""Keeps two jobs from writing into one output folder at once."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from avsr_torch.errors import InputError
from avsr_torch.training.running import ranks

_GRACE = 2.0  # seconds for the processes of a job that was just killed to end


@contextmanager
def locked(directory: Path) -> Iterator[None]:
    """Rank 0 holds the folder meanwhile. The lock ends with its process, so a killed job blocks nobody."""
    with ExitStack() as held:
        ranks.first(lambda: held.enter_context(_lock(directory)))
        yield


@contextmanager
def _lock(directory: Path) -> Iterator[None]:
    is_new = not directory.exists()
    lock = FileLock(path := directory / ".lock")
    try:
        lock.acquire(timeout=_GRACE)
    except Timeout:
        advice = "wait for it to end, or choose another output_dir"
        raise InputError(f"{directory}: another job is writing there; {advice}") from None
    try:
        yield
    finally:
        with suppress(OSError):
            path.unlink()
        lock.release()
        if is_new:
            with suppress(OSError):  # a job that wrote nothing leaves nothing
                directory.rmdir()
