csv:
  _target_: pytorch_lightning.loggers.CSVLogger
  save_dir: null # null for the job's own folder
  name: csv
