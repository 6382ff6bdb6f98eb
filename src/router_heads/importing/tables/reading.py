"""MOVED."""

from router_heads.importing.tables.files import Source as Source
from router_heads.importing.tables.files import open_files as open_files
from router_heads.importing.tables.files import read_table as read_table
