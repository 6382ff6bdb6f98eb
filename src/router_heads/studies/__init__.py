"""The paper's study of pairs: selection on validation, then scorers and their test results. Also the ceiling."""
