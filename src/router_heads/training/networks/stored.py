"""MOVED."""

from router_heads.training.networks.inference import StoredFit as StoredFit
