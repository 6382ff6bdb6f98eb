# Predicted gain over predicted cost. The pair needs per-row costs.
name: gain_per_cost
_target_: router_heads.training.objectives.GainPerCost
