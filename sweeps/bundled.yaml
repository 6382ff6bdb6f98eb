# @package _global_
# The full study on the eight bundled pairs: 200 fits.
defaults:
  - five_seeds
  - _self_

hydra:
  sweeper:
    params:
      pair: items_linear_probe,items_linear_zeroshot,items_cnn_probe,items_cnn_zeroshot,shelves_linear_probe,shelves_linear_zeroshot,shelves_cnn_probe,shelves_cnn_zeroshot
