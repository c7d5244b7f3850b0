"""Hydra configuration groups, installed as `avsr_torch.conf`."""
