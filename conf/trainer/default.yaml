batch_size: 256
max_epochs: 50
patience: 8
criterion_budget: 25  # keep the epoch with the best validation area up to this budget; 25 is Score25
precision: 32  # 32, 64 or bf16

# These are no part of a run's identity.
accelerator: auto  # CUDA where there is one; or cpu, cuda
threads: 0  # 0: torch's choice
group_memory_mb: 1024  # for the heads that train together
max_group_size: 32
