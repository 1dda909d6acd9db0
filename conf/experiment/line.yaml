# @package _global_
# A noisy line, y = 0.1x + 0.3, in 20 steps of gradient descent.
defaults:
  - override /model: linear

data: {path: data/line.csv, target: y}
split: {by: none}
features: {scaling: none}
model:
  scale_target: false
  adjust_predictions: false
  optimizer: sgd
  schedule: constant
  shuffle: false
  lr: 0.5
  batch_size: full
  epochs: 20
  checks: 20
  init: uniform
