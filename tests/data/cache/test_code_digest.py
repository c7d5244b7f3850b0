"""Edited code never finds the features, or the fingerprint, of the code before it. Unedited code does."""

import importlib
import os
import subprocess
import sys
from types import ModuleType

import pytest
import torch

from avsr_torch.augment.recording import CorruptedRecording
from avsr_torch.data.cache import FeatureCache, code_files
from avsr_torch.data.cache.code_digest import code_digest
from avsr_torch.data.media import Clip, Recording, write_media
from avsr_torch.evaluation.experiments.fingerprints import fingerprint
from avsr_torch.features.audio import MFCC, SoundSource
from avsr_torch.recognition.extraction import CachedSource

# Each number 101 to 108 is one place where a user may edit what the features are.
PROJECT = {
    "mine/__init__.py": "",
    "mine/base.py": """
from torch import nn

class Base(nn.Module):
    rate, dim = 8000, 1

    def frames(self, sound):
        return 101 * sound.view(-1, 80).mean(1, keepdim=True)
""",
    "mine/encoder.py": """
import threading
import torch

LOCK = threading.Lock()  # which has no state that can be read

class Encoder(torch.nn.Module):
    @torch.no_grad()
    def forward(self, frames):
        return frames * 102
""",
    "mine/feature.py": """
import my_helper
from .base import Base
from .encoder import Encoder

class Feature(Base):
    def __init__(self):
        super().__init__()
        self.encoder = Encoder()

    def forward(self, sound):
        from .late import gain

        return 103 * gain() * my_helper.scaled(self.encoder(self.frames(sound)))
""",
    "mine/late.py": "def gain():\n    return 104\n",
    "my_helper.py": "from my_table import TABLE\n\ndef scaled(frames):\n    return frames * 105 * TABLE['gain']\n",
    "my_table.py": "TABLE = {'gain': 106}\n",
    "my_noise.py": """
from torch import nn
from my_level import level

class Hum(nn.Module):
    stream = "audio"

    def forward(self, sound, rate, generator):
        return sound + 107 * level()
""",
    "my_level.py": "def level():\n    return 108e-6\n",
}

CELL = """
import functools, numpy, re, torch
from avsr_torch.features.audio import MFCC

GAIN, WEIGHTS, WORDS, INNER = 101, numpy.array([102.0]), {"a", "b", "c", "d"}, MFCC(depth=103)
PATTERN, view = re.compile("a"), memoryview(b"")  # the second is unreadable, and shares only a method's name

@functools.cache
def helper(factor=104):
    return factor * GAIN * bool(PATTERN)

class Base(torch.nn.Module):
    rate, dim, factor = 8000, 1, 105

    @staticmethod
    def static():
        return 106

    @property
    def chosen(self):
        return [107 for word in WORDS][0]

class Feature(Base):
    def __init__(self):
        super().__init__()
        self.kept = (lambda factor: lambda: factor)(108)

    def forward(self, sound):
        factor = helper() * WEIGHTS[0] * INNER.depth * self.factor * self.static() * self.chosen * self.kept()
        return factor * sound.view(-1, 80).mean(1, keepdim=True)
"""
PLACES = [str(number) for number in range(101, 109)]


@pytest.fixture
def clip(tmp_path):
    write_media(tmp_path / "a.wav", sound=torch.arange(8000.0).sin() / 2, rate=8000)
    return Clip(tmp_path / "a.wav")


class Project:
    """The user's files, in a folder that is on the path."""

    def __init__(self, folder):
        self.folder = folder
        (folder / "mine").mkdir(parents=True)
        self.edit("nothing")

    def edit(self, place):
        for name, text in PROJECT.items():
            (self.folder / name).write_text(text.replace(place, "999"))

    def unload(self):
        for name in [name for name in sys.modules if name.startswith(("mine", "my_"))]:
            del sys.modules[name]
        importlib.invalidate_caches()
        code_files.package_digest.cache_clear()
        code_files._read_once.cache_clear()

    def start(self):
        """The source and the corruptions, as a new process would find them."""
        self.unload()
        feature, noise = map(importlib.import_module, ("mine.feature", "my_noise"))
        return SoundSource({"mine": feature.Feature()}), [noise.Hum()]


@pytest.fixture
def project(tmp_path, monkeypatch, request):
    project = Project(tmp_path / getattr(request, "param", "project"))
    monkeypatch.syspath_prepend(project.folder)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # Python would miss an edit within the same second
    yield project
    project.unload()


def served(clip, source, corruptions=()):
    """The cache's features, which must be what the source gives now."""
    values = CachedSource(source, FeatureCache(clip.path.parent / "cache"))(clip, corruptions)[0].values
    assert torch.equal(values, source(CorruptedRecording(clip, corruptions, 0)).values)
    return values


def entries(clip):
    return len(list(clip.path.parent.glob("cache/*/*.safetensors")))


def run_cell(text, monkeypatch):
    """As a notebook does: in a `__main__` that has no file."""
    monkeypatch.setitem(sys.modules, "__main__", main := ModuleType("__main__"))
    exec(text, vars(main))
    return SoundSource({"mine": main.Feature()})


@pytest.mark.parametrize("project", ["project", "site-packages"], indirect=True)
@pytest.mark.parametrize("place", PLACES)
def test_an_edit_anywhere_in_a_users_code_gives_new_features(project, clip, place):
    before = served(clip, *project.start())
    assert torch.equal(served(clip, *project.start()), before) and entries(clip) == 1
    project.edit(place)
    assert not torch.equal(served(clip, *project.start()), before)


@pytest.mark.parametrize("place", PLACES)
def test_a_file_edited_under_a_running_job_does_not_spoil_the_next_job(project, clip, place):
    running = project.start()
    before = served(clip, *running)
    project.edit(place)
    assert torch.equal(served(clip, *running), before)
    assert not torch.equal(served(clip, *project.start()), before)


@pytest.mark.parametrize("place", PLACES)
def test_checkpoints_notice_the_same_edits(project, place):
    def of_classes():
        source, corruptions = project.start()
        return fingerprint([type(source.measures["mine"])], corruptions)

    before = of_classes()
    assert of_classes() == before
    project.edit(place)
    assert of_classes() != before


def test_a_file_that_nothing_imports_is_not_in_the_key(project, clip):
    served(clip, *project.start())
    (project.folder / "mine" / "plots.py").write_text("SIZE = 3\n")
    served(clip, *project.start())
    assert entries(clip) == 1


@pytest.mark.parametrize("place", PLACES)
def test_an_edited_cell_of_a_notebook_gives_new_features(clip, place, monkeypatch):
    before = served(clip, run_cell(CELL, monkeypatch))
    served(clip, run_cell(f"\n\n{CELL}", monkeypatch))
    assert entries(clip) == 1
    assert not torch.equal(served(clip, run_cell(CELL.replace(place, "999"), monkeypatch)), before)


def test_a_notebook_that_uses_an_unreadable_object_is_never_served(clip, monkeypatch):
    cell = CELL.replace("factor * GAIN", "factor * VIEW[0]") + "VIEW = memoryview(bytes([%d]))"
    first, second = (served(clip, run_cell(cell % value, monkeypatch)) for value in (1, 2))
    assert torch.equal(2 * first, second)


def test_a_script_has_the_same_digest_in_every_process_until_it_is_edited(tmp_path):
    def digest(text, seed):
        ending = "from avsr_torch.data.cache.code_digest import code_digest\nprint(code_digest(Feature()))"
        (script := tmp_path / "script.py").write_text(text + ending)
        return subprocess.check_output([sys.executable, script], env=os.environ | {"PYTHONHASHSEED": seed})

    assert digest(CELL, "1") == digest(CELL, "2") != digest(CELL.replace("101", "999"), "1")


def test_our_own_code_is_found_by_its_imports(monkeypatch):
    def digest_with_edited(module):
        read = code_files._read
        monkeypatch.setattr(code_files, "_read_once", lambda name: ("edited", []) if name == module else read(name))
        return code_digest(SoundSource({"mfcc": MFCC()}), CorruptedRecording)

    before = digest_with_edited(None)
    for shaping in (Recording.__module__, write_media.__module__, "avsr_torch.features.audio.spectra"):
        assert digest_with_edited(shaping) != before
    for other in ("avsr_torch.hmm.graph", "avsr_torch.features.lips.face", "avsr_torch.cli.main"):
        assert digest_with_edited(other) == before
