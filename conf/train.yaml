defaults:
  - job
  - stages/order
  - stages/noise
  - stages/asynchrony
  - stages/weighting
  - audio: mfcc
  - video: appearance
  - face: detector
  - model: gmm
  - rules: [weighted, msp, mwsp]
  - corruption: none
  - data: null
  - protocol: null
  - conditions: null
  - _self_
  - experiment: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

data:
  train: ??? # a manifest
  dev: null # a manifest; null holds out a part of train
  test: null # a manifest to test and report on after training
grammar: null # JSGF, or a word or phrase a line; null derives one from the transcripts
output_dir: run
overwrite: false # whether a finished model in output_dir may be replaced
streams: null # such as [audio] or [audio,video]; null for what the clips have
keep_clean: false # whether clips under `corruption` are trained on beside the clean ones, and not in their place
arrays: # what is done to each stream that a manifest lists as .npy files: deltas, then standardisation
  _target_: avsr_torch.features.stream.Stream
  mean_window: null
  context: 5
  step: 1
fusion: null # the model's default; null for adaptive, or the only stream
