# `config` always runs. It writes the resolved settings, with digests of the data file and of
# tabfit's source, and each later stage reruns only when its part of them changes.
stages:
  config:
    cmd: tabfit stage config
    always_changed: true
    deps:
      - data
    params:
      - params.yaml:
    outs:
      - results/settings.json:
          cache: false

  prepare:
    cmd: tabfit stage prepare
    params:
      - results/settings.json:
          - data
          - split
          - features.lags
          - features.lag_groups
          - digests.data
          - digests.prepare
    outs:
      - work/table

  featurize:
    cmd: tabfit stage featurize
    deps:
      - work/table
    params:
      - results/settings.json:
          - features
          - digests.featurize
    outs:
      - work/features

  train:
    cmd: tabfit stage train
    deps:
      - work/table
      - work/features
    params:
      - results/settings.json:
          - experiment
          - seed
          - features
          - model
          - intervals
          - trainer
          - digests.train
    outs:
      - work/training
      - results/model:
          persist: true  # The last good model stays until a new one is whole.

  evaluate:
    cmd: tabfit stage evaluate
    deps:
      - work/table
      - work/features
      - work/training
    params:
      - results/settings.json:
          - digests.evaluate
    outs:
      - results/report.html
      - results/plots
      - results/curves.csv
      - results/summary.txt
      - results/predictions.parquet
    metrics:
      - results/metrics.json:
          cache: false

plots:
  - loss:
      x: step
      y:
        results/curves.csv: [train_loss, val_loss]
      y_label: loss
  - results/plots
