"""Settings, run identity, the run store and W&B tracking."""
