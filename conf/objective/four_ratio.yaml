# Cross-entropy over the four states; the score is logit(rescue) - logit(harm).
name: four_ratio
_target_: router_heads.training.objectives.FourRatio
