# The textbook network: one hidden layer, Adam, and none of the default model's refinements.
kind: mlp
layers: [128]
activation: relu
dropout: 0.0
sines: 0
init: uniform
bias_init: uniform
optimizer: adam
lr: 0.001
weight_decay: 0.0
schedule: constant
warmup: 0.0
epochs: 100
checks: 20
restore_best: true
