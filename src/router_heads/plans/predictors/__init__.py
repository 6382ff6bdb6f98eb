"""One file for each predictor. A subclass of `Predictor` that is defined here is found without being listed."""
