"""MOVED."""

from router_heads.importing.joining import MOST_STRAY as MOST_STRAY
from router_heads.importing.joining import texts_differ as texts_differ
