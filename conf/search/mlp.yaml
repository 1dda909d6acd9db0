# What `tabfit train -m hydra/sweeper=optuna` searches for an MLP.
model.lr: tag(log, interval(0.005, 0.08))
model.weight_decay: tag(log, interval(0.01, 1))
model.knots: choice(32, 128, 512)
