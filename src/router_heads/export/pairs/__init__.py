"""A pair's router as one graph with its thresholds."""
