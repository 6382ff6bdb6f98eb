# The chance that the small model is wrong.
name: error
_target_: router_heads.training.objectives.ErrorBCE
