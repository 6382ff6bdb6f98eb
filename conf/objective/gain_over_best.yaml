# For a pool: squared error to each model's gain over the best one.
name: gain_over_best
_target_: router_heads.training.direct.GainOverBest
