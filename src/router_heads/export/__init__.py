"""Writes a deployable router, and measures what one costs."""
