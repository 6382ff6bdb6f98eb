"""The stored pair and the bundled ones."""
