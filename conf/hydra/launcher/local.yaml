# A process for each job of a sweep, as many at once as fit the cores. Needs the `cluster` extra.
defaults:
  - submitit_local

cpus_per_task: ${avsr.cores:1,${trainer.devices},${.tasks_per_node}}
timeout_min: 525600 # on its own, it interrupts a job each hour
