"""MOVED."""

from router_heads.importing.matrix import Matrix as Matrix
from router_heads.importing.matrix import read_json_matrix as read_json_matrix
from router_heads.importing.matrix import read_router as read_router
