# Needs `pip install tensorboard`.
tensorboard:
  _target_: pytorch_lightning.loggers.TensorBoardLogger
  save_dir: null # null for the job's own folder
  name: tensorboard
  default_hp_metric: false
