# What `tabfit train -m hydra/sweeper=optuna model=linear` searches. The penalty needs no search:
# every trial chooses its own by validation.
features.scaling: choice(robust, standard, quantile)
features.one_hot_levels: choice(8, 32, 128)
model.loss: choice(mse, huber)
