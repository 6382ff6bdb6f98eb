"""The protocol on a study's pairs: selection on validation, then scorers and their test results."""
