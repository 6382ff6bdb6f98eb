"""MOVED."""

from router_heads.features.encoders.preprocessing import ImageSteps as ImageSteps
