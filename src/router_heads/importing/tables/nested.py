"""MOVED."""

from router_heads.importing.tables.cells import structure as structure
