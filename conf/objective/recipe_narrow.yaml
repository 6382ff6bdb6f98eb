# @package _global_
# The other member of sweep=recommended: small and strongly regularised, for pairs with few rows.
defaults:
  - recipe_wide
  - _self_

objective:
  name: recipe_narrow
head:
  branch_width: 32
  hidden_width: 64
optimizer:
  weight_decay: 3.0
