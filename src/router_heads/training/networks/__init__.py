"""Heads and scores, in plain torch. Evaluation and export load a built-in run from here, without Lightning."""
