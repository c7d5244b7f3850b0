"""Finds the user's own classes, which only the command line may name."""

import pkgutil
import sys
from pathlib import Path
from typing import Any

from avsr_torch.errors import InputError


def locate(name: str) -> Any:
    """What a dotted name stands for. Its module may lie in the current folder, which no other import searches."""
    before = sys.path
    sys.path = [*before, str(Path.cwd())]
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        advice = "give module.Name, for a module in the current folder or on PYTHONPATH"
        raise InputError(f"can't import {name}: {error}; {advice}") from None
    finally:
        sys.path = before
