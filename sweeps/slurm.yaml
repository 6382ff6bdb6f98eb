# @package _global_
# The five-seed study through slurm, still grouped. Any other sweep takes `executor=slurm`.
defaults:
  - five_seeds
  - override /executor: slurm
  - _self_
