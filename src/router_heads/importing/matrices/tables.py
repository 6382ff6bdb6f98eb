"""MOVED."""

from router_heads.importing.matrix_tables import table_matrix as table_matrix
