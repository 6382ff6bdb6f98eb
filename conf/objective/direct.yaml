# @package _global_
# For a pool: an output for each model. It is fitted once for each fold, and once on all open rows.
objective:
  name: direct
  _target_: router_heads.training.direct.Direct
head:
  extra: [length, category]
trainer:
  patience: 5
