_target_: hydra_plugins.router_heads_sweep.PatientSweeper
max_batch_size: null
params: null
