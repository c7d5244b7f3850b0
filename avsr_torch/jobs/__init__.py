"""From Hydra settings to training, evaluation and sweeps."""
