# What `tabfit train -m hydra/sweeper=optuna` searches for a forecast.
model.lr: tag(log, interval(0.003, 0.04))
model.weight_decay: tag(log, interval(0.03, 2))
model.dropout: choice(0.0, 0.1, 0.25)
