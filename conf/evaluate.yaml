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
pronunciations: null # a dictionary of further words, for a model of phones or letters
lm: null # an ARPA language model, in the grammar's place
lm_weight: null # multiplies its log probabilities; null for the default
nbest: null # the length of n-best lists, for the oracle word error rate
threshold: null # from 0, which rejects nothing, to 1, or strict; null for the one from training
output_dir: out
