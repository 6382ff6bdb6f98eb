"""MOVED."""

from router_heads.features.branches import ARGUMENTS as ARGUMENTS
from router_heads.features.branches import KINDS as KINDS
