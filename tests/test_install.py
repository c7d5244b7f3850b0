"""What happens beside libraries that can't load, and the bounds that pyproject.toml declares."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from avsr_torch.errors import explaining_imports
from scripts.lowest_versions import lowest_versions

AVSR = "from avsr_torch.cli.main import main; raise SystemExit(main())"

# PyPI's torchaudio beside a CPU build of torch.
WITHOUT_CUDA_LIBRARIES = """
import sys, torch

def refuse(path):
    raise OSError(f"Could not load this library: {path}")

torch.ops.load_library = refuse
from avsr_torch import Recognizer
Recognizer.load(sys.argv[1])
"""


def python(code, *arguments, broken=None):
    """Runs `code` with the modules in the folder `broken` in the place of the installed ones."""
    path = os.pathsep.join(map(str, filter(None, [broken, Path(__file__).parents[1], os.environ.get("PYTHONPATH")])))
    command = [sys.executable, "-c", code, *arguments]
    return subprocess.run(command, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True)


def test_a_torchaudio_of_another_build_is_explained_in_one_line():
    model = Path(__file__).parent / "recognition/saved/format_1/gmm"
    last = python(WITHOUT_CUDA_LIBRARIES, model).stderr.splitlines()[-1]
    assert "InstallError: torchaudio can't be loaded (Could not load this library" in last
    assert "--index-url https://download.pytorch.org/whl/cpu" in last


@pytest.mark.parametrize(
    ("library", "error", "command"),
    [
        ("av", "ImportError", ["transcribe", "model", "clip.mp4"]),
        ("av", "ImportError", ["train", "data.train=clips", "output_dir=run"]),
        ("torchaudio", "OSError", ["check", "clips"]),
    ],
)
def test_a_command_says_in_one_line_what_to_install(tmp_path, library, error, command):
    (tmp_path / f"{library}.py").write_text(f"raise {error}('libx.so.1: cannot open\\nshared object file')")
    result = python(AVSR, *command, broken=tmp_path)
    (line,) = result.stderr.splitlines()
    assert result.returncode == 1
    assert line.startswith(f"avsr {command[0]}: {library} can't be loaded (libx.so.1: cannot open shared object file)")
    assert "pip install" in line


def test_without_pyav_the_engine_works_and_the_recogniser_says_what_to_install():
    code = "import sys; sys.modules['av'] = None; from avsr_torch import HMM; print('engine'); "
    result = python(code + "from avsr_torch import Recognizer")
    assert result.stdout == "engine\n"
    assert "InstallError: av can't be loaded" in result.stderr.splitlines()[-1]


def test_other_errors_are_not_blamed_on_the_install():
    import av

    with pytest.raises(FileNotFoundError), explaining_imports():
        av.open("no such file.mp4")
    with pytest.raises(ModuleNotFoundError), explaining_imports():
        __import__("no_such_module")


def test_every_dependency_has_a_lowest_version_to_test():
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    assert {"av==18.1.1", "kornia==0.8.3", "hydra-submitit-launcher==1.2"} < set(lowest_versions(project))
    with pytest.raises(SystemExit, match="'rich<20' has no lower bound"):
        lowest_versions(project | {"dependencies": ["rich<20"]})
