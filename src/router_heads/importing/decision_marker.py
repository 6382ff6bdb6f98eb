"""The key that marks each line of a decision log, and its value.

The server writes what import reads. It runs without pandas, so this module imports nothing.
"""

MARKER = "router_log"
VERSION = 1
