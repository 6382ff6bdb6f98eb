"""Gives answers their outcomes: by a reference, a function or a judge. Nothing that a model wrote is run."""
