"""What a run keeps of how it was made."""

import platform
import re
from importlib import metadata
from pathlib import Path

from omegaconf import DictConfig, OmegaConf

from avsr_torch.evaluation.experiments.results import write_json


def save_settings(name: str, config: DictConfig, directory: Path) -> None:
    """Write the resolved settings of the command `name`, and the versions of Python and of the packages."""
    directory.mkdir(parents=True, exist_ok=True)
    OmegaConf.save(config, directory / f"{name}.yaml", resolve=True)
    needs = [re.split(r"[^\w.-]", each)[0] for each in metadata.requires("avsr-torch") or () if ";" not in each]
    versions = {package: metadata.version(package) for package in ("avsr-torch", *needs)}
    write_json(directory / f"{name}-versions.json", {"python": platform.python_version(), **versions})
