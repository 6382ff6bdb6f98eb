# The paper's branches, then several hidden layers with dropout.
_target_: router_heads.DeepHead
branch_width: 128
hidden_width: 128
depth: 2
dropout: 0.1
branches: []  # empty: every branch that the pair stores
without: []  # an ablation, as in head.without=[image]
extra: []  # length and category, where the pair has them
