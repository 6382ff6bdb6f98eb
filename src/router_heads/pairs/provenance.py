"""MOVED."""

from router_heads.pairs.manifest import CARVED_NOTE as CARVED_NOTE
from router_heads.pairs.manifest import SPLIT_CONVERSATIONS as SPLIT_CONVERSATIONS
from router_heads.pairs.manifest import Provenance as Provenance
