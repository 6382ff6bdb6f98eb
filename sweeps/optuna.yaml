# @package _global_
# Searches the learning rate and the weight decay for the best validation Score25. Needs the extra `search`.
defaults:
  - override /hydra/sweeper: optuna
  - _self_

hydra:
  mode: MULTIRUN
  sweeper:
    direction: maximize
    n_trials: 20
    n_jobs: 1
    max_failure_rate: 1.0  # a trial that diverges is recorded as failed, and the search goes on
    sampler:
      seed: 0  # so that a repeated command asks for the same trials, and fits none again
    params:
      optimizer.lr: tag(log, interval(0.0001, 0.03))
      optimizer.weight_decay: tag(log, interval(0.001, 3.0))
