# @package _global_
# A line through a noisy sine, one row a step. With model=mlp, the curve is found.
defaults:
  - override /model: linear

data: {path: data/sine.csv, target: y}
split: {by: none}
features: {scaling: none}
model:
  scale_target: false
  adjust_predictions: false
  optimizer: sgd
  schedule: constant
  shuffle: false
  lr: 0.01
  batch_size: 1
  epochs: 50
  checks: 50
  init: normal
  bias_init: normal
