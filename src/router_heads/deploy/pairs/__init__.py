"""What only a router between two models has: its document, its card and the cascade of two callables."""
