"""MOVED."""

from router_heads.pairs.pool import CHUNK_ROWS as CHUNK_ROWS
from router_heads.pairs.pool import Dataset as StoredRows  # noqa: F401
from router_heads.pairs.pool import Split as Split
from router_heads.pairs.pool import unit_names as unit_names
