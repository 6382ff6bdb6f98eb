"""Runs an exported plan over several models."""
