"""MOVED."""

from router_heads.importing.decision_marker import MARKER as MARKER
from router_heads.importing.decision_marker import VERSION as VERSION
