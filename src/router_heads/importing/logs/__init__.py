"""A file as an adapter returns it, and what adapters share."""
