# Lightning's checkpoints of the best and the last epoch, in the fit's folder under logs/.
checkpoint:
  _target_: pytorch_lightning.callbacks.ModelCheckpoint
  monitor: validation_score25
  mode: max
  save_last: true
