# @package _global_
# The five-seed study through joblib, still grouped. Any other sweep takes `executor=joblib`.
defaults:
  - five_seeds
  - override /executor: joblib
  - _self_
