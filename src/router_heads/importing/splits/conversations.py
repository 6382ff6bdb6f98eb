"""MOVED."""

from router_heads.importing.row_identity import Conversations as Conversations
