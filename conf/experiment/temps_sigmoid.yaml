# @package _global_
# Seattle's daily maximum from 128 sigmoid units, trained with Adam.
defaults:
  - override /model: plain_mlp

data: {path: data/seattle.csv, target: actual}
split: {by: none}
features: {calendar: false, scaling: standard}
model:
  scale_target: false
  adjust_predictions: false
  activation: sigmoid
  batch_size: 16
  shuffle: false
  epochs: 1000
  checks: 100
