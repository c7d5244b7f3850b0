"""Checks the project on a GPU within ten minutes, the most important results first.

A check that fails or runs out of time doesn't stop the others, and makes the exit status 1. Nothing is installed in the
interpreter's environment. Other arguments go to scripts/benchmark_engine.py.
"""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from gpu_checks.checks import Check, checks
from gpu_checks.running import run_all
from gpu_checks.workspace import copy_project

_SECONDS = 560  # which leaves time to start and to clear up
_WHEELS_SECONDS = 30
# Without this the tests would skip, and so seem to pass.
_FIND_GPU = """
import torch
if not torch.cuda.is_available():
    raise SystemExit(f"torch {torch.__version__} finds no CUDA GPU; --cpu rehearses without one")
import triton
print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, Triton {triton.__version__}")
"""


def main() -> int:
    names = [check.name for check in checks("cuda")]
    parser = argparse.ArgumentParser("scripts/gpu", description=__doc__, allow_abbrev=False)
    parser.add_argument("--wheels", type=Path, metavar="FOLDER", help="take the libraries that are missing from here")
    parser.add_argument("--checks", nargs="+", choices=names, default=names, help="share the time among only these")
    parser.add_argument("--cpu", action="store_true", help="rehearse with the CPU's kernels and a pretended GPU")
    parser.add_argument("--write", type=Path, metavar="PAGE", help="put the benchmark's results in this Markdown page")
    options, benchmark = parser.parse_known_args()
    benchmark += ["--write", str(options.write.absolute())] if options.write else []
    if options.wheels and not options.wheels.is_dir():
        parser.error(f"{options.wheels} is not a folder")
    if options.cpu:
        print("A rehearsal on the CPU: it says nothing about a GPU.", flush=True)
    elif subprocess.run([sys.executable, "-c", _FIND_GPU]).returncode:
        return 1

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the running check is ended too
    with tempfile.TemporaryDirectory(prefix="avsr-gpu-") as name:
        folder, libraries = Path(name, "project"), Path(name, "libraries")
        copy_project(folder)
        chosen = [
            check for check in checks("cpu" if options.cpu else "cuda", benchmark) if check.name in options.checks
        ]
        if options.wheels:
            arguments = ["-m", "gpu_checks.workspace", str(options.wheels.resolve()), str(libraries)]
            chosen.insert(0, Check("wheels", _WHEELS_SECONDS, arguments))
        stretch = _SECONDS / sum(check.seconds for check in chosen)
        return 0 if run_all(chosen, folder, _environment(folder, libraries), stretch) else 1


def _environment(folder: Path, libraries: Path) -> dict[str, str]:
    """The checks run in another folder, so paths are made absolute."""
    paths = [folder, libraries, *filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))]
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    environment |= {"PYTHONPATH": os.pathsep.join(str(Path(path).absolute()) for path in paths)}
    for name in environment.keys() & {"AVSR_TEST_DATA", "TORCH_HOME"}:
        environment[name] = str(Path(environment[name]).absolute())
    return environment | {"PYTHONUNBUFFERED": "1"}


if __name__ == "__main__":
    sys.exit(main())
