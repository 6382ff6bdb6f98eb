"""MOVED."""

from router_heads.training.state import add_fit as add_fit
from router_heads.training.state import restore_fit as restore_fit
