# What every command with overrides has.
data:
  speaker: null # use only this speaker's rows of the manifests
  workers: null # processes that decode clips; null for one per core
cache_dir: null # null for $AVSR_CACHE, or else avsr-torch in the user's cache folder
seed: 0
trainer:
  accelerator: auto # auto, cpu or cuda

hydra:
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
