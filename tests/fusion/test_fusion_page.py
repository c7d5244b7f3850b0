import torch

from tests.pages import run_examples


def test_the_example_on_the_fusion_page_runs():
    fused = run_examples("fusion.md")["fused"]
    assert fused.shape == (2, 50, 16) and torch.isfinite(fused).all()
