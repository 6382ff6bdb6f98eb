"""MOVED."""

from router_heads.importing.long_table import Reject as Reject
