"""The head, the objectives and the loop that fits many heads at once."""
