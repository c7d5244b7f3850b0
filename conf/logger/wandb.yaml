# Needs `pip install wandb`. Unless offline, it sends the figures to Weights & Biases, and never a model.
wandb:
  _target_: pytorch_lightning.loggers.WandbLogger
  save_dir: null # null for the job's own folder
  project: avsr-torch
  name: null
  offline: false
