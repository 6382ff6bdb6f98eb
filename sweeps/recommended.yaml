# @package _global_
# Ten heads for each pair. Evaluation and export combine them into the router called `recommended`.
defaults:
  - five_seeds
  - _self_

hydra:
  sweeper:
    params:
      objective: recipe_wide,recipe_narrow
