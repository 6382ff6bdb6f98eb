"""Ids and splits. Nothing here is decided by an outcome."""
