import errno
import math
import multiprocessing
import os
import subprocess
import sys
import time
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch

from avsr_torch.data.cache import FeatureCache, size_limit
from avsr_torch.data.cache import limit as cache_limit
from avsr_torch.data.media import Clip
from avsr_torch.errors import InputError

ENTRY = 10_200  # bytes, at most
LIMIT = 10 * ENTRY

# A job that fetches entries 0 and 1, lets a worker fetch 2 and 3 and end, and then waits.
JOB = """
import functools, gc, multiprocessing, pathlib, sys, torch
from avsr_torch.data.cache import FeatureCache
from avsr_torch.data.media import Clip

def fetch(cache, numbers):
    for number in numbers:
        cache.fetch(Clip(pathlib.Path(sys.argv[2])), number, lambda: {"values": torch.zeros(2500)})

if __name__ == "__main__":
    cache = FeatureCache(sys.argv[1], 1e9)
    fetch(cache, [0, 1])
    worker = multiprocessing.get_context(sys.argv[3]).Process(target=fetch, args=(cache, [2, 3]))
    worker.start()
    worker.join()
    print(worker.exitcode, flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "a.mp4").write_bytes(b"clip")
    return tmp_path / "cache"


def computed(cache, numbers):
    """Fetch the entries, and return those that were not in the cache."""
    missed = []
    for number in numbers:
        compute = Mock(return_value={"values": torch.zeros(2500)})
        cache.fetch(Clip(cache.directory.parent / "a.mp4"), number, compute)
        missed += [number] * compute.call_count
    return missed


def job(folder, numbers, limit=LIMIT):
    """One that has ended when this returns."""
    time.sleep(0.02)  # a tick of the file system's clock
    return computed(FeatureCache(folder, limit), numbers)


def size(folder):
    return sum(path.stat().st_size for path in folder.glob("*/*.safetensors"))


def test_the_least_recently_used_entries_make_room(folder):
    for number in range(30):
        assert job(folder, [number]) == [number]
        assert job(folder, [0]) == []
        assert size(folder) <= LIMIT
    assert job(folder, [0, *range(23, 30)]) == []
    assert job(folder, [1, 19]) == [1, 19]


def test_a_job_larger_than_the_limit_keeps_its_entries_until_it_ends(folder):
    running = FeatureCache(folder, LIMIT)
    computed(running, range(25))
    job(folder, [100])
    assert computed(running, range(25)) == []
    del running
    job(folder, [101])
    assert size(folder) <= LIMIT
    assert not list(folder.glob("jobs/*.used"))


@pytest.mark.parametrize(
    "start", [name for name in ("fork", "spawn") if name in multiprocessing.get_all_start_methods()]
)
def test_another_process_and_its_workers_keep_their_entries_until_it_is_killed(folder, start):
    job(folder, [0, 2])  # so that it both finds entries and writes them
    (script := folder.parent / "job.py").write_text(JOB)
    command = [sys.executable, script, folder, folder.parent / "a.mp4", start]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        assert other.stdout.readline() == b"0\n"
        for number in range(10, 30):
            job(folder, [number])
        assert size(folder) <= LIMIT
        assert job(folder, range(4)) == []
        other.kill()
    for number in range(30, 42):
        job(folder, [number])
    assert not list(folder.glob("jobs/*.used"))
    assert job(folder, range(4)) == [0, 1, 2, 3]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_worker_that_drops_the_cache_does_not_end_the_job(folder):
    caches = [FeatureCache(folder, LIMIT)]
    computed(caches[0], [0])
    worker = multiprocessing.get_context("fork").Process(target=caches.clear)
    worker.start()
    worker.join()
    (lock,) = (path.with_suffix(".lock") for path in folder.glob("jobs/*.used"))
    with pytest.raises(TimeoutError):
        cache_limit._lock(lock, 0).acquire()


def test_only_entries_are_evicted(folder):
    names = ["model.safetensors", "ab/model.safetensors", f"ab/{'c' * 64}.safetensors", "ab/notes", "jobs/my.used"]
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(bytes(LIMIT))
        os.utime(folder / name, (0, 0))
    for number in range(15):
        job(folder, [number])
    assert all((folder / name).exists() for name in names)
    assert job(folder, [14, 13, 0]) == [0]


@pytest.mark.parametrize("jobs", [1, 100])
def test_the_entries_listed_for_each_fetch_do_not_grow_with_the_cache(folder, monkeypatch, jobs):
    listed, entries = [], cache_limit._entries
    monkeypatch.setattr(cache_limit, "_entries", lambda path: (listed.append(each) or each for each in entries(path)))
    for numbers in torch.arange(600).chunk(jobs):
        computed(FeatureCache(folder, 100 * ENTRY), numbers.tolist())
    assert 0 < len(listed) < 12 * 600
    listed.clear()
    assert job(folder, range(590, 600)) == listed == []


def test_a_cache_from_before_the_limit_is_counted_and_one_without_a_limit_keeps_all(folder):
    computed(FeatureCache(folder), range(30))
    assert job(folder, [30], math.inf) == [30] and size(folder) > 3 * LIMIT
    job(folder, [31])
    assert size(folder) <= LIMIT


def test_a_read_only_cache_with_a_limit_serves_what_it_has(folder, monkeypatch):
    job(folder, [0])
    refuse = Mock(side_effect=OSError(errno.EROFS, os.strerror(errno.EROFS)))
    for owner, name in [(Path, "mkdir"), (os, "utime"), (os, "open")]:
        monkeypatch.setattr(owner, name, refuse)
    assert job(folder, [0]) == []


def test_the_setting_comes_before_the_environment_and_that_before_the_default(monkeypatch):
    monkeypatch.setenv("AVSR_CACHE_LIMIT_GB", "")
    assert size_limit() == 20e9
    monkeypatch.setenv("AVSR_CACHE_LIMIT_GB", "0.5")
    assert (size_limit(), size_limit(3), size_limit("inf")) == (5e8, 3e9, math.inf)
    for wrong in (0, -1, "5GB", True, math.nan):
        with pytest.raises(InputError, match="cache_limit_gb must be a number of gigabytes above 0"):
            size_limit(wrong)
    monkeypatch.setenv("AVSR_CACHE_LIMIT_GB", "lots")
    with pytest.raises(InputError, match=r"AVSR_CACHE_LIMIT_GB must be .* got 'lots'"):
        size_limit()
