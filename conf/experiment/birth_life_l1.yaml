# @package _global_
# birth_life with absolute error.
defaults:
  - birth_life

model:
  loss: absolute
  lr: 0.01
