# @package _global_
# Seattle's daily maximum from 128 ReLU units, trained with full-batch gradient descent.
defaults:
  - override /model: plain_mlp

data: {path: data/seattle.csv, target: actual}
split: {by: none}
features: {calendar: false, scaling: standard}
model:
  scale_target: false
  adjust_predictions: false
  init: normal
  bias_init: normal
  optimizer: sgd
  batch_size: full
  epochs: 1000
  checks: 100
