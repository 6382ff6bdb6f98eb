"""How anything that we keep is named, written whole and checked when it is read."""
