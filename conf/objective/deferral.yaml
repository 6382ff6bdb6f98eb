# The post-hoc deferral loss: e_small softplus(-r) + (e_large + price) softplus(r).
name: deferral
_target_: router_heads.training.objectives.Deferral
price: 0.0  # of a call, in units of one error
