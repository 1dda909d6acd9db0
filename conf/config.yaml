# Every setting's default. An experiment, params.yaml and the command line override these, in
# that order. docs/settings.md has the longer story.
defaults:
  - _self_
  - model: mlp
  - experiment: null
  - override hydra/launcher: stacked
  - override hydra/sweeper: grid
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

seed: 0                  # initial weights, batch order and dropout; not the split
metric: auto             # ranks runs. auto follows the loss; or rmse, mae, rmsle, mape, my_file.my_metric

data:
  path: data/seattle.csv # a file, a folder or a glob
  test_path: null        # your own test rows, in place of split.test_size
  target: actual
  weight: null           # a column of sample weights
  exposure: null         # a column that the target is in proportion to, such as years insured
  drop: []               # columns to leave out
  roles: {}              # column: number, category, date or text
  keep_case: []          # columns in which `AA` and `Aa` are two categories
  missing: []            # further spellings of "missing", such as -200
  # null: read off the file.
  day_first: null
  decimal: null
  encoding: null
  separator: null
  header: null
  columns: []            # names for a file without a header
  sheet: null            # for a workbook with several

split:
  by: auto               # time if a date is the time axis, else random; or random, time, group, given, none
  column: null           # the date, the group, or the given folds
  test_size: 0.2
  folds: 5
  drop_outliers: true    # leave out, and name, the few targets that nothing explains
  seed: 0

features:
  scaling: robust        # robust, standard, quantile or none
  log_target: false
  missing_flags: true
  one_hot_levels: 32     # for each category; a larger one also gets its levels' mean target
  id_effects: true       # from 100 levels: also learn from their prefixes, words and pairs
  calendar: true         # time of day, weekday and season
  holidays: null         # a country or region, such as DE or US-WA
  derive: {}             # columns to compute: {density: "people / area"}
  lags: []               # [1, 2, mean_7] of the target, or {column: [1, 2]}
  lag_groups: []         # columns that tell one series from another; found if empty
  horizon: 1             # steps to forecast; lags use only values at least this old
  known_ahead: []        # for model=forecast: columns whose future is known, such as a price
  season: null           # for model=forecast: the steps in a season; null: from the calendar

# What all models share. The rest is in model/.
model:
  loss: mse              # mse, absolute, huber or quantile; for counts and costs poisson, gamma or tweedie
  huber_delta: 1.0       # in standard deviations of the target, if that is scaled
  quantile: 0.5
  tweedie_power: 1.5
  monotone: {}           # column: up or down
  scale_target: true
  adjust_predictions: true  # to total the targets, and to stop at zero if those do
  epochs: null           # null: as many steps as suit the table,
  effort: 1.0            # times this
  batch_size: null       # null: grows with the table; or a number, or full
  shuffle: true
  patience: null         # stop after this many checks without a better validation loss

intervals:
  level: 0.9

trainer:                 # Lightning's Trainer; max_time, profiler and the like can be added
  accelerator: auto      # auto is the processor; ask for a GPU by name: cuda
  devices: 1
  precision: auto        # auto takes bfloat16 where the hardware has it; or 32, bf16
  callbacks: []          # each {_target_: pytorch_lightning.callbacks.EarlyStopping, monitor: val_loss}
  logger: []             # the same for Lightning's loggers; the MLflow run needs none
  gradient_clip_val: null
  checkpoint_seconds: 30 # an interrupted training resumes from its last checkpoint

tracking:
  uri: null              # a team's MLflow server; MLFLOW_TRACKING_URI wins; null: the project's own store
  project: null          # the project's name on a server; `tabfit init` makes one up
  experiment: null       # MLflow's experiment and registered model; null: that name on a server, else tabfit

hydra:
  output_subdir: null
  job:
    chdir: false
  sweep:
    dir: .tabfit/hydra/${now:%Y-%m-%d_%H-%M-%S}
