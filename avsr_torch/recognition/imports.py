"""Finds the user's own classes, which only the command line may name."""

import pkgutil
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from avsr_torch.errors import InputError


def locate(name: str) -> Any:
    """What a dotted name stands for. Its module may lie in the current folder.

    Only then does that folder join `sys.path`, last, from where spawned processes inherit it.
    """
    try:
        top = name.partition(".")[0].partition(":")[0]
        if top not in sys.modules and find_spec(top) is None:
            sys.path.append(str(Path.cwd()))
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        advice = "give module.Name, for a module in the current folder or on PYTHONPATH"
        raise InputError(f"can't import {name}: {error}; {advice}") from None
