import re
from pathlib import Path

import torch

PAGE = Path(__file__).parents[2] / "docs" / "engine.md"


def test_the_examples_on_the_engine_page_run_and_their_assertions_hold(capsys):
    torch.manual_seed(0)
    examples = re.findall(r"```python\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL)
    exec(compile("\n".join(examples), PAGE.name, "exec"), {})
    assert capsys.readouterr().out.startswith("EM converged after")
