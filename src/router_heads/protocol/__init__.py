"""The maths, as pure NumPy functions in float64 on the 0-1 scale."""
