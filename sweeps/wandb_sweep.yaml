# For W&B's own sweeps, not for `sweep=`: run `wandb sweep sweeps/wandb_sweep.yaml`, then the agent that it names.
program: train.py
project: router-heads
method: grid
metric:
  name: validation_score25
  goal: maximize
parameters:
  objective:
    values: [four_difference, gain]
  optimizer.lr:
    values: [0.0003, 0.001, 0.003]
  seed:
    values: [2026, 2027, 2028, 2029, 2030]
command:
  - ${env}
  - ${interpreter}
  - ${program}
  - study=wandb_sweep
  - logger=wandb_online
  - force=true  # the agent needs a report from every job, also a finished one
  - ${args_no_hyphens}
