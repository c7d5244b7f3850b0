"""A temporary copy of the project that runs without being installed, beside the libraries that the machine lacks."""

import json
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[2]
_PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
_TOOLS = ["pytest", "hypothesis", "hmmlearn"]  # the last is the benchmark's oracle
_PIP_INSTALL = [sys.executable, "-m", "pip", "install", "--quiet", "--no-index", "--no-cache-dir"]


def copy_project(folder: Path) -> None:
    """Lays it out as its wheel does. Building the wheel would need a recent setuptools, and so perhaps a network."""
    for name in ("avsr_torch", "conf", "docs", "scripts", "tests"):
        shutil.copytree(ROOT / name, folder / name)
    shutil.copytree(ROOT / "conf", folder / "avsr_torch" / "conf")
    shutil.copy(ROOT / "pyproject.toml", folder)
    lines = ["Metadata-Version: 2.1", f"Name: {_PROJECT['name']}", f"Version: {_PROJECT['version']}"]
    lines += [f"Requires-Dist: {requirement}" for requirement in _PROJECT["dependencies"]]
    (record := folder / f"avsr_torch-{_PROJECT['version']}.dist-info").mkdir()
    (record / "METADATA").write_text("\n".join(lines), encoding="utf-8")


def install_missing(wheels: Path, target: Path, requirements: list[str]) -> None:
    """Unpacks into `target` those of `wheels` that the interpreter needs to meet `requirements`, and no others."""
    # With --target alone, pip would disregard what is installed, and ask for a wheel of torch.
    plan = [*_PIP_INSTALL, "--dry-run", "--report", "-", "--find-links", str(wheels), *requirements]
    missing = json.loads(subprocess.run(plan, stdout=subprocess.PIPE, check=True).stdout)["install"]
    names = [f"{each['metadata']['name']} {each['metadata']['version']}" for each in missing]
    print(f"From {wheels}: {', '.join(names) or 'nothing is missing'}")
    if files := [each["download_info"]["url"] for each in missing]:
        subprocess.run([*_PIP_INSTALL, "--no-deps", "--no-compile", "--target", str(target), *files], check=True)


if __name__ == "__main__":
    try:
        install_missing(Path(sys.argv[1]), Path(sys.argv[2]), [*_PROJECT["dependencies"], *_TOOLS])
    except subprocess.CalledProcessError:
        sys.exit(f"Add a wheel of what pip names above to {sys.argv[1]}")
