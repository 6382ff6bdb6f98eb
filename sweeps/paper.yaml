# @package _global_
# The paper's 400 fits, after `router-heads import --paper RELEASE`. The released configurations of all 16 pairs use
# the default head, optimizer and trainer, so none needs a `per_pair` entry; their branches are set by the importer.
defaults:
  - five_seeds
  - _self_

study: paper

hydra:
  sweeper:
    params:
      pair: cub_minicpm,cub_qwen,glsim_minicpm,glsim_qwen,groundingdino_minicpm,groundingdino_qwen,instancevg_minicpm,instancevg_qwen,nlvr2_minicpm,nlvr2_qwen,vilt_minicpm,vilt_qwen,yolo26x_minicpm,yolo26x_qwen,rtdetr_x_fp32_minicpm,rtdetr_x_fp32_qwen
