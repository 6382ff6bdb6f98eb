"""MOVED."""

from router_heads.features.encoders.base import probes as probes
