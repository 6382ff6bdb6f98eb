# Cross-entropy over the four states; the score is p(rescue) - p(harm).
name: four_difference
_target_: router_heads.training.objectives.FourDifference
