# @package _global_
# The three objectives of a pool with five seeds each, by default on the bundled one.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      pair: items
      objective: direct,gain_over_best,ranking
      seed: 2026,2027,2028,2029,2030
