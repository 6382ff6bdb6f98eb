"""How stored files are named, written atomically, and checked when they are read."""
