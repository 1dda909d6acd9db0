# Searches interval(), range() and choice(); given none, the model's space in conf/search/.
_target_: hydra_plugins.tabfit_sweeps.plugins.OptunaSweeper
n_trials: 32             # in all: the study is stored, so a larger number later adds trials
batch_size: 8            # asked for at once, so that they can stack
timeout: null            # seconds after which no further batch starts
seed: 0
