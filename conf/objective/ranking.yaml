# For a pool: the logistic loss on every two models whose outcomes differ.
name: ranking
_target_: router_heads.training.direct.Ranking
