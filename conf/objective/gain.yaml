# Squared error to rescue minus harm.
name: gain
_target_: router_heads.training.objectives.GainMSE
