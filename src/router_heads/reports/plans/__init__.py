"""A pool's results, in the terminal and as a page."""
