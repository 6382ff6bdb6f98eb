# (p(rescue) - p(harm)) / (p(rescue) + p(harm) + 2 p(both wrong) + 1e-8) ^ alpha.
name: normalised_difference
_target_: router_heads.training.objectives.NormalisedDifference
alpha: null  # null: chosen on validation among 0, 0.25, 0.5, 0.75 and 1
