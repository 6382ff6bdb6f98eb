"""A pool's chosen plans on test."""
