defaults:
  - job
  - corruption: none
  - _self_
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

model_dir: ???
data:
  test: ??? # a manifest
fusion: null # null for the model's default
output_dir: out
