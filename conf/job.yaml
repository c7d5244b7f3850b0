# What every command with overrides has.
defaults:
  - trainer: default
  - _self_

data:
  layout: null # speaker/word, word/speaker or word: what a corpus's folders name, where their names don't settle it
  speaker: null # use only this speaker's rows of the manifests
  words: null # with alignments, these words are cut out of the sentences, and each is a clip
  alignments: null # a folder of GRID's .align files
  noise: null # a recording of noise, for the conditions that need one
  workers: null # processes that decode clips; null for one per core
  batch_frames: null # of a rank's batch in EM and testing; null for 10,000 on a CPU, and what memory allows on a GPU
cache_dir: null # null for $AVSR_CACHE, or else avsr-torch in the user's cache folder
cache_limit_gb: null # past this size, old features are evicted; null for $AVSR_CACHE_LIMIT_GB, or else 20
classes: [] # your own components that a model to be loaded has, such as my_rules.Gate
seed: 0
adapt: speaker # in tests, a speaker-adaptive model adapts to each speaker, to each file, or none
conditions: {} # to test under, beside clean clips
methods: null # the fusions to test; null for all that the model has, or with no conditions for avsr evaluate's fusion
oracle:
  fusions: [] # also tested with the audio weight that is best on the dev clips under each condition
  weights: [0, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1]
report:
  title: Word error rates
  main: null # the method that the others are compared with; null for the default fusion
  labels: {} # other names for fusions

hydra:
  callbacks:
    sweep:
      _target_: avsr_torch.jobs.sweeps.sweep.SweepCallback
  # A job writes its own files, and only once it is sure that it destroys nothing.
  output_subdir: null
  run:
    dir: .
  sweep:
    dir: ${output_dir}
  help:
    template: |
      usage: avsr ${hydra.job.config_name} [-m] KEY=VALUE ... (-m sweeps over KEY=A,B,C)

      Groups, chosen as GROUP=OPTION:

      $APP_CONFIG_GROUPS
      Settings, where ??? must be given:

      $CONFIG
