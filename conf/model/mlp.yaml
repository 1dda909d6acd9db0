# The default: one small network for each fold, averaged. docs/models.md explains the recipe.
_target_: tabfit.models.mlp.MlpModel
kind: mlp
layers: [96, 96]
activation: relu         # relu, silu, gelu, tanh or sigmoid
residual: true           # between layers of one width
dropout: 0.0
channels: 3              # learned curves for each number; 0: none
knots: null              # the curves' resolution, a power of two; null: to suit the table
repeats: 1               # members for each fold
blend: true              # mix in the ridge model as far as validation favours it, and bound predictions
init: scaled             # scaled, uniform, normal or zeros
bias_init: zeros

optimizer: muon          # muon, adamw, adam or sgd
lr: 0.02
weight_decay: 0.08
noise_decay: 1.0         # further decay for a noisy target with few rows
averaging: 0.05          # keep a running average of the weights over this share of the steps
schedule: plateau        # level, then falling; or constant, linear, cosine
warmup: 0.05
adaptive_steps: true     # from half to three times the usual steps, as long as validation improves
checks: 10               # how often the losses are measured
restore_best: true
