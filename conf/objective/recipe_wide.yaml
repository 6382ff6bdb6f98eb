# @package _global_
# A member of sweep=recommended: the published head with length and category, kept by its whole validation curve.
objective:
  name: recipe_wide
  _target_: router_heads.training.objectives.FourDifference
head:
  extra: [length, category]
trainer:
  patience: 5
  criterion_budget: 100
