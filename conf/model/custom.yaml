# Your own nn.Module or LightningModule, trained once for each fold. See docs/extending.md.
_target_: tabfit.models.custom.CustomModel
kind: custom
network:
  _target_: null         # such as my_net.Net; its further arguments go beside this
blend: false             # mix in the ridge model as far as validation favours it, and bound predictions
effort: 2.0
checks: 10               # how often the losses are measured
restore_best: true

# For an nn.Module. A LightningModule configures its own optimizer.
optimizer: adamw         # adamw, adam or sgd
lr: 0.005
weight_decay: 0.01
schedule: plateau        # level, then falling; or constant, linear, cosine
warmup: 0.05
