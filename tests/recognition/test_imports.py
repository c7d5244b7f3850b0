import multiprocessing
import sys
from types import ModuleType

import pytest

from avsr_torch.recognition.imports import locate


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [each for each in sys.path if each not in ("", ".")])


def test_a_spawned_worker_finds_a_module_of_the_current_folder(tmp_path):
    (tmp_path / "my_doubling.py").write_text("def double(x):\n    return 2 * x\n")
    double = locate("my_doubling.double")
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.apply_async(double, [21]).get(60) == 42


def test_the_current_folder_is_not_searched_for_the_sake_of_an_installed_module(tmp_path):
    assert locate("json.loads")("1") == 1
    assert str(tmp_path) not in sys.path


def test_a_class_of_the_calling_script_is_found(monkeypatch):
    script = ModuleType("__main__")
    script.Mine = int
    monkeypatch.setitem(sys.modules, "__main__", script)
    assert locate("__main__.Mine") is int
