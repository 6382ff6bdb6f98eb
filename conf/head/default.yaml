# The paper's head.
_target_: router_heads.PaperHead
branch_width: 128
hidden_width: 128
branches: []  # empty: every branch that the pair stores
without: []  # an ablation, as in head.without=[image]
extra: []  # length and category, where the pair has them
