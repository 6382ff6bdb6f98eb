"""MOVED."""

from router_heads.importing.adapters import read_as_table as read_as_table
