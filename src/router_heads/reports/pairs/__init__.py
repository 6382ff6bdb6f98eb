"""A study of pairs, in the terminal, as files and a page, and in W&B."""
