"""MOVED."""

from router_heads.importing.log import Log as Log
