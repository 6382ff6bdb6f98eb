"""From logs to the long table: which models there are, and which of their rows are about one input."""
