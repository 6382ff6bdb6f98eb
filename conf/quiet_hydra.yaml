# Studies keep their own records, so Hydra writes no folder and no log of its own.
defaults:
  - _self_

hydra:
  output_subdir: null
  run:
    dir: .
  sweep:  # used by Hydra's stock launchers only
    dir: ${output_dir}/.hydra/${now:%Y%m%d-%H%M%S-%f}
    subdir: .
