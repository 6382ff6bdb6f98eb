# For a pool: cross-entropy to each model's outcome.
name: direct
_target_: router_heads.training.direct.Direct
