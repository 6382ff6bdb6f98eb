# A file of its own, so that a sweep, which comes later, can choose another sweeper or launcher.
defaults:
  - override /hydra/launcher: grouping
  - override /hydra/sweeper: patient
