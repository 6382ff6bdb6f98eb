"""MOVED."""

from router_heads.importing.matrix_tables import pair_matrix as pair_matrix
from router_heads.importing.matrix_tables import pool_matrix as pool_matrix
