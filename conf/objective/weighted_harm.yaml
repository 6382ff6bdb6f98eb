# p(rescue) - harm_weight p(harm).
name: weighted_harm
_target_: router_heads.training.objectives.WeightedHarm
harm_weight: 2.0
