kind: mlp
layers: [64, 64, 64]
activation: silu
dropout: 0.0
sines: 0
init: he
bias_init: zeros
optimizer: adamw
lr: 0.01
weight_decay: 0.01
schedule: linear
warmup: 0.05
checks: 12
restore_best: true
