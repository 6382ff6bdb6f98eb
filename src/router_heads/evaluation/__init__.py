"""Selection on validation, then scorers and their test results."""
