# A Slurm job for each job of a sweep, of the size that `trainer` asks for. Needs the `cluster` extra.
defaults:
  - submitit_slurm

name: avsr-${hydra.job.config_name}
nodes: ${trainer.num_nodes}
tasks_per_node: 1 # which starts a rank for each of its node's devices
gpus_per_node: ${avsr.slurm_gpus:${trainer.accelerator},${trainer.devices},${.tasks_per_node}}
cpus_per_task: ${avsr.cores:4,${trainer.devices},${.tasks_per_node}}
mem_per_cpu: 2G
timeout_min: 240
max_num_timeout: 20 # times that a job may be requeued at its time limit
additional_parameters: {requeue: true}
setup:
  - export SRUN_CPUS_PER_TASK=$SLURM_CPUS_PER_TASK # some versions of srun don't inherit it
  - export OMP_NUM_THREADS=$SLURM_CPUS_PER_TASK
  - export SLURM_KILL_BAD_EXIT=1 # no node waits for a dead one
