defaults:
  - job
  - corruption: none
  - data: null
  - conditions: null
  - _self_
  - experiment: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

model_dir: ???
data:
  test: ??? # a manifest
  dev: null # a manifest, on which an oracle's weight is tuned
fusion: null # null for the model's default
output_dir: out
