# @package _global_
# The five published objectives with five seeds each: 25 fits for each pair.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      objective: four_difference,four_ratio,gain,error,route
      seed: 2026,2027,2028,2029,2030
