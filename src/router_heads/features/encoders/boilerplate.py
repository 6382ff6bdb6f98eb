"""MOVED."""

from router_heads.features.encoders.preprocessing import Boilerplate as Boilerplate
