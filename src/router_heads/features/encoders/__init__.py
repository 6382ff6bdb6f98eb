"""Frozen encoders and their cache."""
