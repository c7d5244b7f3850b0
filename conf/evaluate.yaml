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
  test: ??? # a manifest or a folder
  dev: null # a manifest or a folder, on which an oracle's weight is tuned
fusion: null # null for the model's default
grammar: null # other sentences of the trained words: JSGF, or one on each line
threshold: null # from 0, which rejects nothing, to 1, or strict; null for the one from training
output_dir: out
