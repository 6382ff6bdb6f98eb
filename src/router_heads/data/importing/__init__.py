"""From users' files to a pair or a pool. `assembling` runs these steps in order.

1. `tables/` turns bytes into columns of cells.
2. `adapters` asks each of `formats/` for a `Log`, which says what the columns mean.
3. `pair` or `pool` finds the models, and `joining` lines up their rows in the `LongTable`.
4. `pair` or `pool` reads the outcomes and costs, and `inputs/` makes the features.
5. `splitting` gives each input its id and its split.
"""
