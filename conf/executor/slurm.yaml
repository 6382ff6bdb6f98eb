# One Slurm job array, with a task for each group of fits. The study's folder must be on a shared file system.
kind: slurm  # submitit_local tries the same path without Slurm
workers: 4  # tasks that run at once; the fits are split into at least this many groups
parameters:  # passed on to submitit, such as slurm_partition or gpus_per_node
  name: router-heads
  timeout_min: 60
  cpus_per_task: 2
  mem_gb: 4
