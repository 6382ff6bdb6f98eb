# Several at once: logger=[csv,tensorboard,wandb_offline].
csv:
  _target_: pytorch_lightning.loggers.CSVLogger
