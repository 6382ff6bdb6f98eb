"""Plans: their kinds, the predictors that they consult, the search among them, and their results on test.

`plan`, `kinds`, `predictor`, `predictors`, `known` and `graph` also run in a deployment, so they need only NumPy and
ONNX Runtime.
"""
