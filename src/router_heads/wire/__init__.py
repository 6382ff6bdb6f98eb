"""The wire formats in which models are called. A protocol is one module, and no other package knows its keys."""
