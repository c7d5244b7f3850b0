"""The parts of scripts/gpu that need no GPU."""

import os
import subprocess
import sys
import time
import zipfile
from importlib import import_module
from pathlib import Path

import pytest
import torch
from filelock import FileLock

ROOT = Path(__file__).parents[1]


@pytest.fixture
def part(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    return lambda name: import_module(f"gpu_checks.{name}")


def test_checks_go_on_after_a_failure_or_a_hang_which_leaves_no_worker(part, tmp_path, capfd):
    worker = "import filelock, signal, time; signal.signal(2, signal.SIG_IGN); "
    worker += "(lock := filelock.FileLock('held')).acquire(); print('holding', flush=True); time.sleep(600)"
    hang = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {worker!r}])"
    rows = [("fails", 5, "raise SystemExit(3)"), ("hangs", 0, hang), ("passes", 10, "pass")]
    checks = [part("checks").Check(name, seconds, ["-c", code]) for name, seconds, code in rows]
    start = time.monotonic()
    assert not part("running").run_all(checks, tmp_path, os.environ)
    assert time.monotonic() - start < 15
    printed, _, summary = capfd.readouterr().out.partition("=== Summary\n")
    outcomes = [line.partition(" after")[0] for line in summary.splitlines()]
    assert outcomes == ["fails: FAILED", "hangs: OUT OF TIME", "passes: passed"]
    assert "holding" in printed  # in the time that the first check left over
    with FileLock(tmp_path / "held", timeout=5):
        assert part("running").run_all(checks[2:], tmp_path, os.environ)


@pytest.mark.parametrize("device", ["cuda", "cpu"])
def test_the_most_important_checks_come_first_and_name_files_that_exist(part, device):
    checks = part("checks").checks(device)
    assert [check.name for check in checks][:5] == ["kernels", "benchmark", "fusion", "lips", "training"]
    for check in checks:
        files = [ROOT / argument for argument in check.arguments if argument.endswith(".py")]
        assert files and all(file.exists() for file in files)


def write_wheel(folder, name, needs=""):
    with zipfile.ZipFile(folder / f"{name}-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"{name}.py", "")
        wheel.writestr(f"{name}-1.dist-info/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n{needs}")
        wheel.writestr(f"{name}-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{name}-1.dist-info/RECORD", "")


def test_only_the_missing_wheels_are_taken_and_into_a_folder_of_their_own(part, tmp_path):
    write_wheel(tmp_path, "avsr_test_missing", "Requires-Dist: numpy\nRequires-Dist: avsr_test_needed\n")
    for name in ("avsr_test_needed", "avsr_test_unwanted", "numpy"):
        write_wheel(tmp_path, name)
    part("workspace").install_missing(tmp_path, tmp_path / "libraries", ["avsr_test_missing"])
    assert {path.stem for path in tmp_path.glob("libraries/*.py")} == {"avsr_test_missing", "avsr_test_needed"}
    with pytest.raises(ModuleNotFoundError):
        import_module("avsr_test_missing")


def test_the_copy_has_its_settings_and_its_metadata_without_being_installed(part, tmp_path):
    part("workspace").copy_project(tmp_path)
    code = "from importlib.metadata import requires; from avsr_torch.cli.settings import describe_settings as text; "
    code += "assert 'cache_dir' in text('train') and any('torch' in each for each in requires('avsr-torch'))"
    subprocess.run([sys.executable, "-S", "-c", code], cwd=tmp_path, check=True)  # -S hides all that is installed


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_without_a_gpu_nothing_seems_to_pass():
    environment = os.environ | {"PYTHON": sys.executable}
    result = subprocess.run([ROOT / "scripts" / "gpu"], env=environment, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (1, "")
    assert "finds no CUDA GPU" in result.stderr
