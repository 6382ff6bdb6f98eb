# Cross-entropy over unchanged, rescue and harm; the score is p(rescue) - p(harm).
name: three_state
_target_: router_heads.training.objectives.ThreeState
