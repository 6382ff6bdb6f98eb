"""A faster way to train: many fits as one module in one Trainer. Each must give what the plain path gives."""
