# The default recipe with up to ten times the computation.
defaults:
  - mlp

layers: [128, 128, 128]
channels: 4
repeats: 2
effort: 2.0
lr: 0.015
