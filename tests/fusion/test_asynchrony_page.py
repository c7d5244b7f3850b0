import re
from pathlib import Path

import torch

PAGE = Path(__file__).parents[2] / "docs" / "asynchrony.md"


def test_the_example_on_the_asynchrony_page_runs_and_its_assertions_hold():
    torch.manual_seed(0)
    (example,) = re.findall(r"```python\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL)
    exec(compile(example, PAGE.name, "exec"), {})
