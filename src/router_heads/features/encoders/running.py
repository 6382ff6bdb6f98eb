"""MOVED."""

from router_heads.features.encoders.base import encode_all as encode_all
