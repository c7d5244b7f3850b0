# A process for each job of a sweep, all at once. Needs avsr-torch[cluster].
# On its own, submitit_local hides every GPU and interrupts a job each hour.
defaults:
  - submitit_local

gpus_per_node: ${avsr.local_gpus:}
timeout_min: 525600
