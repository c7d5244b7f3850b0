defaults:
  - job
  - stages/order
  - audio: mfcc
  - video: appearance
  - face: detector
  - model: gmm
  - rules: [weighted, msp, mwsp]
  - _self_
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

data:
  train: ??? # a manifest
  dev: null # a manifest; null holds out a part of train
grammar: null # JSGF, or a word or phrase a line; null derives one from the transcripts
output_dir: run
overwrite: false # whether a finished model in output_dir may be replaced
streams: null # [audio], [video] or [audio,video]; null for what the recordings have
fusion: null # the model's default; null for msp, or the only stream
