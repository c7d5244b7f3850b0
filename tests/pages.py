"""Runs the Python examples of a page of the docs."""

import re
from pathlib import Path

import torch

DOCS = Path(__file__).parents[1] / "docs"


def run_examples(page):
    """The names that the page's examples define, when they run one after another."""
    torch.manual_seed(0)
    examples, names = re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(encoding="utf-8"), re.DOTALL), {}
    assert examples
    exec(compile("\n".join(examples), page, "exec"), names)
    return names
