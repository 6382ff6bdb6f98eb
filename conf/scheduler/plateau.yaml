# Lowers the rate when validation Score25 stops rising.
_target_: torch.optim.lr_scheduler.ReduceLROnPlateau
mode: max
factor: 0.3
patience: 2
monitor: validation_score25
