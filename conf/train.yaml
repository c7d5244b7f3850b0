defaults:
  - job
  - stages/order
  - stages/sequence
  - stages/noise
  - stages/asynchrony
  - stages/weighting
  - stages/confidence
  - audio: mfcc
  - video: appearance
  - face: detector
  - model: gmm
  - rules: [weighted, msp, mwsp]
  - corruption: none
  - logger: null
  - data: null
  - protocol: null
  - conditions: null
  - _self_
  - experiment: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

data:
  train: ??? # a manifest or a folder
  dev: null # a manifest or a folder; null holds out a part of train
  test: null # a manifest or a folder to test and report on after training
grammar: null # JSGF, or a word or phrase a line; null derives one from the transcripts
lm: null # an ARPA language model, in the grammar's place
# What gets an HMM: words, phones or letters; null chooses from the corpus. A setting that is written as
# {words: A, subwords: B} follows this, and one that is {narrowband: A, wideband: B} is B for subwords from 16 kHz up.
units: null
pronunciations: null # a dictionary, for units=phones
output_dir: run
logger: {} # logger=csv, tensorboard or wandb, or several, as in logger=[csv,tensorboard]
callbacks: {} # Lightning's or your own, as in +callbacks.NAME._target_=my_module.MyCallback
overwrite: false # whether a finished model in output_dir may be replaced
streams: null # such as [audio] or [audio,video]; null for what the clips have
keep_clean: false # whether clips under `corruption` are trained on beside the clean ones, and not in their place
arrays: # what is done to each stream that a manifest lists as .npy files: deltas, then standardisation
  _target_: avsr_torch.features.stream.Stream
  mean_window: null
  context: 5
  step: 1
fusion: null # the model's default; null for adaptive, or else robust_audio or the only stream
init_from: null # a trained model to adapt to these clips; the settings of features, model and stages then go unused
adaptation:
  _target_: avsr_torch.training.adaptation.Adaptation
  passes: 4 # of EM, for Gaussian mixtures
  transform_prior: 300.0 # frames' worth of pull towards leaving all means where they are
  mean_prior: 10.0 # frames' worth of pull on each mean towards where the transform puts it
  schedule: {_target_: avsr_torch.training.gradient.Schedule, epochs: 30, learning_rate: 0.001} # for networks
  batch_size: 4 # clips of one step, over all ranks
