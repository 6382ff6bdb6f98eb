# One Linear over all branches.
_target_: router_heads.LinearHead
branches: []  # empty: every branch that the pair stores
without: []  # an ablation, as in head.without=[image]
extra: []  # length and category, where the pair has them
