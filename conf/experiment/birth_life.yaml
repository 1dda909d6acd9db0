# @package _global_
# Life expectancy from births per woman, one row a step.
defaults:
  - override /model: linear

data: {path: data/birth_life.tsv, target: Life expectancy}
split: {by: none}
features: {scaling: none}
model:
  scale_target: false
  adjust_predictions: false
  optimizer: sgd
  schedule: constant
  shuffle: false
  lr: 0.001
  batch_size: 1
  epochs: 100
  checks: 100
