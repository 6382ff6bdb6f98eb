defaults:
  - quiet_hydra
  - grouping_hydra
  - _self_
  - head: default
  - optimizer: adamw
  - scheduler: none
  - callbacks: none
  - trainer: default
  - objective: four_difference  # after the groups above, which an objective may adjust
  - logger: wandb_offline
  - executor: local
  - sweep: null  # a file of sweeps/
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

pair: items_linear_probe  # a name or a path, of a pair or a pool
small: null  # for a pool, two of its models
large: null
seed: 2026
split_seed: null  # a number draws another blind split of the same rows
hold_out: null  # `category` keeps whole categories out of training
study: default
output_dir: outputs
force: false  # fit again what is already finished

# A pair's own head, optimizer and trainer settings, as in `my_pair: {optimizer: {lr: 0.001}}`. Overrides win.
per_pair: {}

hydra:
  help:
    template: |
      Fit router heads. Set any key below as KEY=VALUE; -m sweeps over values that commas separate.

        $$ router-heads train -m objective=four_ratio,gain seed=2026,2027,2028 study=mine
        $$ router-heads train sweep=recommended pair=demo
        $$ router-heads train -m pair=items objective=direct,ranking seed=2026,2027 split_seed=0,1,2
        $$ router-heads train sweep=bundled      # the paper's study, on the bundled pairs

      docs/reference/train.md explains each key. These groups are chosen by name:

      $APP_CONFIG_GROUPS
      The keys, with your overrides:

      $CONFIG
      Hydra's own flags: --hydra-help
