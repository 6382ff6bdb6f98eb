"""MOVED."""

from router_heads.storage.atomic import checked_name as checked_name
