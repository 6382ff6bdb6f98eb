# For a pool: each model's abilities against the input's difficulty.
_target_: router_heads.ItemResponseHead
skills: 8
branches: []  # empty: every branch that the pair stores
without: []  # an ablation, as in head.without=[image]
extra: []  # length and category, where the pair has them
