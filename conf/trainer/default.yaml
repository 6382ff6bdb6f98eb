batch_size: 256
max_epochs: 50
patience: 8
criterion_budget: 25  # keep the epoch with the best validation area up to this budget; 25 is Score25
precision: 32  # 32, 64 or bf16

# Any other argument of Lightning's Trainer may be added, as in +trainer.val_check_interval=0.5. null: its default.
gradient_clip_val: null
accumulate_grad_batches: null

# These are not part of a run's identity.
accelerator: auto  # CUDA where there is one; or cpu, cuda
threads: 0  # 0: torch's choice
grouped: true  # false: train the fits one by one, and not in groups
group_memory_mb: 1024  # for the heads that train together
max_group_size: 32
