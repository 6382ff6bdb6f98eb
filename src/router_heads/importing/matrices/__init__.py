"""The ceiling's input."""
