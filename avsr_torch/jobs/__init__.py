"""From Hydra settings to training, evaluation and sweeps."""

from avsr_torch.jobs.recipes import configured_recipe

__all__ = ["configured_recipe"]
