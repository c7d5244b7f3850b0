import errno
import hashlib
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch

from avsr_torch.data.cache import CacheError, FeatureCache, content_digest, default_directory
from avsr_torch.data.media import Clip
from avsr_torch.errors import InputError


def features():
    grid = torch.arange(12.0).view(3, 4)
    return {"view": grid.T, "shared": grid, "valid": grid > 4, "empty": grid[:0], "one": grid[1, 1].bfloat16()}


def assert_right(tensors):
    torch.testing.assert_close(tensors, features(), rtol=0, atol=0)


@pytest.fixture
def clip(tmp_path):
    (tmp_path / "a.mp4").write_bytes(b"first")
    return Clip(tmp_path / "a.mp4")


@pytest.fixture
def cache(tmp_path):
    return FeatureCache(tmp_path / "new" / "cache")


def files_in(cache):
    return [path for path in cache.directory.rglob("*") if path.is_file()]


def test_features_are_computed_once_and_come_back_exactly(cache, clip):
    compute = Mock(side_effect=features)
    assert_right(cache.fetch(clip, {"a": 1, "b": [2]}, compute))
    cache.fetch(clip, {"a": 1, "b": [2]}, compute)["shared"].zero_()
    moved = Clip(clip.path.rename(clip.path.with_name("b.mp4")))
    assert_right(FeatureCache(cache.directory).fetch(moved, {"b": [2], "a": 1}, compute))
    assert compute.call_count == 1


def test_all_that_shapes_the_features_is_in_the_key(cache, clip):
    compute = Mock(side_effect=features)
    (sound := clip.path.with_name("a.wav")).write_bytes(b"sound")
    for changes in ({}, {"start": 1.0}, {"end": 1.0}, {"audio": sound}):
        cache.fetch(replace(clip, **changes), {"a": 1}, compute)
    cache.fetch(clip, {"a": 2}, compute)
    sound.write_bytes(b"other sound")
    cache.fetch(replace(clip, audio=sound), {"a": 1}, compute)
    assert compute.call_count == 6


def test_a_file_replaced_with_the_same_size_and_date_is_noticed(clip):
    before, status = content_digest(clip), clip.path.stat()
    (other := clip.path.with_name("b.mp4")).write_bytes(b"other")
    os.utime(other, ns=(status.st_atime_ns, status.st_mtime_ns))
    other.replace(clip.path)
    assert content_digest(clip) != before


def test_a_file_is_hashed_once_for_all_its_segments(clip, monkeypatch):
    monkeypatch.setattr(hashlib, "file_digest", spy := Mock(wraps=hashlib.file_digest))
    assert len({content_digest(replace(clip, start=start)) for start in (1, 1.0, 2, 3)}) == 3
    assert spy.call_count == 1


def test_a_file_that_changes_while_it_is_decoded_leaves_no_entry(cache, clip):
    def compute():
        clip.path.write_bytes(b"second")
        return features()

    assert_right(cache.fetch(clip, None, compute))
    assert not files_in(cache)


def test_damage_anywhere_in_an_entry_is_mended(cache, clip):
    cache.fetch(clip, None, features)
    (entry,) = files_in(cache)
    sound = entry.read_bytes()
    flipped = [sound[:at] + bytes([sound[at] ^ 1 << at % 8]) + sound[at + 1 :] for at in range(len(sound))]
    for damaged in [b"", sound[:-1], bytes(len(sound)), *flipped]:
        entry.write_bytes(damaged)
        assert_right(cache.fetch(clip, None, features))
    assert entry.read_bytes() == sound


def test_an_entry_under_the_name_of_another_is_not_taken_for_it(cache, clip):
    cache.fetch(clip, "right", features)
    (right,) = files_in(cache)
    cache.fetch(clip, "wrong", lambda: {"view": torch.zeros(1)})
    (wrong,) = set(files_in(cache)) - {right}
    wrong.replace(right)
    assert_right(cache.fetch(clip, "right", features))


def test_a_job_killed_while_writing_leaves_nothing_that_is_read(cache, clip):
    script = """
import os, pathlib, signal, sys, torch
from avsr_torch.data.cache import FeatureCache
from avsr_torch.data.media import Clip

def die(path, data):
    with path.open("wb") as file:
        file.write(data[:-1])
    os.kill(os.getpid(), signal.SIGKILL)

pathlib.Path.write_bytes = die
FeatureCache(sys.argv[1]).fetch(Clip(pathlib.Path(sys.argv[2])), None, lambda: {"view": torch.zeros(9)})
"""
    assert subprocess.run([sys.executable, "-c", script, cache.directory, clip.path]).returncode == -signal.SIGKILL
    assert [path.suffix for path in files_in(cache)] == [".partial"]
    assert_right(cache.fetch(clip, None, features))


def test_a_read_only_cache_serves_what_it_has_and_explains_the_rest(cache, clip, monkeypatch):
    cache.fetch(clip, "kept", features)
    monkeypatch.setattr(Path, "write_bytes", Mock(side_effect=OSError(errno.EROFS, os.strerror(errno.EROFS))))
    assert_right(cache.fetch(clip, "kept", Mock(side_effect=AssertionError)))
    with pytest.raises(CacheError, match="Read-only file system"):
        cache.fetch(clip, "new", features)


def test_writers_of_one_entry_do_not_disturb_each_other(cache, clip):
    with ThreadPoolExecutor(8) as pool:
        for tensors in pool.map(lambda index: cache.fetch(clip, index // 8, features), range(80)):
            assert_right(tensors)
    assert len(files_in(cache)) == 10


def test_a_full_disk_is_a_clear_error_and_leaves_nothing(cache, clip, monkeypatch):
    def fill_up(path, data):
        path.touch()
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(Path, "write_bytes", fill_up)
    with pytest.raises(CacheError, match=r"cache: can't keep features.*No space left on device.*AVSR_CACHE"):
        cache.fetch(clip, None, features)
    assert not files_in(cache)


def test_what_a_killed_job_left_is_removed_once_it_is_old(cache, clip):
    (folder := cache.directory / "partial").mkdir(parents=True)
    for name in ("old.partial", "live.partial"):
        (folder / name).touch()
    os.utime(folder / "old.partial", (0, 0))
    cache.fetch(clip, None, features)
    assert [path.name for path in folder.iterdir()] == ["live.partial"]


def test_a_missing_recording_is_named(cache, tmp_path):
    with pytest.raises(InputError, match=r"none\.mp4: can't read the file: No such file"):
        cache.fetch(Clip(tmp_path / "none.mp4"), None, features)


def test_the_default_folder_follows_the_environment(monkeypatch, tmp_path):
    monkeypatch.setenv("AVSR_CACHE", "")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert default_directory() == tmp_path / "avsr-torch"
    monkeypatch.setenv("AVSR_CACHE", str(tmp_path / "mine"))
    assert default_directory() == tmp_path / "mine"
