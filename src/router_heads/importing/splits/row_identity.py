"""MOVED."""

from router_heads.importing.row_identity import IDENTIFYING_WIDTH as IDENTIFYING_WIDTH
from router_heads.importing.row_identity import text_hashes as text_hashes
