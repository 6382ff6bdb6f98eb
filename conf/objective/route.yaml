# The chance of a rescue.
name: route
_target_: router_heads.training.objectives.RouteBCE
