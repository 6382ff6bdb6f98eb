"""An accelerator: many fits as one module in one Trainer. The plain path defines what each of them must give."""
