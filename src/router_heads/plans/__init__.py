"""Candidate plans over a pool, and the search among them. Nothing here opens test."""
