defaults:
  - quiet_hydra
  - _self_
  - logger: wandb_offline
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

study: default
output_dir: outputs
split: test  # `validation` stops before test

# Part of the study, as in objectives=[gain,error]. null: all of it.
pairs: null
objectives: null
seeds: null

# A list picks some, as in baselines=[ridge,knn]; [] saves their fitting time. For a pool, my.Class names your own.
baselines: all
curves: null  # the methods to draw in one plot, as in curves=[gain,knn]
plans: true  # for a pool, also choose and test its plans; false only compares the methods

operating_point:
  # published, best, max_calls, max_cost, min_quality or price. null: published, and best for the recommended router.
  rule: null
  value: null  # the rule's limit or price

volume: null  # inputs a month; a number shows the monthly saving

cost:
  unit: null  # null: the pair's first unit
  small: null  # a number replaces the pair's stored cost
  large: null
  encoder: null
  head: null

hydra:
  help:
    template: |
      Select an objective on validation, then test and report. Set any key below as KEY=VALUE.

        $$ router-heads evaluate study=mine
        $$ router-heads evaluate study=mine split=validation      # leaves test sealed
        $$ router-heads evaluate pairs=[items] baselines=[knn,my.Class] plans=false
        $$ router-heads evaluate operating_point.rule=max_calls operating_point.value=0.2

      docs/reference/evaluate.md explains each key. The keys, with your overrides:

      $CONFIG
      Hydra's own flags: --hydra-help
