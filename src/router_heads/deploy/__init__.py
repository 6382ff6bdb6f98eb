"""Runs an exported router, with neither torch nor Hydra."""
