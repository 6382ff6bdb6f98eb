"""One file for each predictor. A subclass of `StoredPredictor` that is defined here is found without being listed."""
