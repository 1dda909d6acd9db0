# Ridge regression.
_target_: tabfit.models.linear.LinearModel
kind: linear
optimizer: newton        # goes straight to the optimum; or sgd, adam, adamw
weight_decay: null       # the ridge penalty; null: chosen by validation

# For the gradient optimizers only.
lr: 0.03
schedule: linear         # constant, linear, cosine or plateau
warmup: 0.0
checks: 20               # how often the losses are measured
restore_best: false
init: zeros              # zeros, uniform, normal or scaled
bias_init: zeros
