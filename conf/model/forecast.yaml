# Forecasts every series `features.horizon` steps ahead. See docs/forecasting.md.
_target_: tabfit.models.forecast.ForecastModel
kind: forecast
splitter: rolling        # what split.by=auto stands for
loss: absolute           # the median; mse gives the mean
layers: [128, 128, 128]  # of the window networks
row_layers: [96, 96, 96] # of the row networks
dropout: 0.1             # of the inputs
repeats: 2               # pairs of networks of each kind

optimizer: muon          # muon, adamw, adam or sgd
lr: 0.01
weight_decay: 0.3
averaging: 0.1           # keep a running average of the weights over this share of the steps
schedule: plateau        # level, then falling; or constant, linear, cosine
warmup: 0.05
checks: 5                # how often the losses are measured
restore_best: false
