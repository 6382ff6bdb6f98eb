"""MOVED."""

from router_heads.importing.models import columns_of as columns_of
