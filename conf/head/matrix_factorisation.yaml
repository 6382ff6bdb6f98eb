# For a pool: a vector for the input times one for each model.
_target_: router_heads.MatrixFactorisationHead
rank: 16
branches: []  # empty: every branch that the pair stores
without: []  # an ablation, as in head.without=[image]
extra: []  # length and category, where the pair has them
