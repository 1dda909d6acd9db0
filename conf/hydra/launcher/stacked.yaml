# Trains trials of one shape as one stack, and spreads the stacks over this machine's cores.
_target_: hydra_plugins.tabfit_sweeps.plugins.StackedLauncher
workers: null            # null: one for each core, or for each device in trainer.devices
memory_mb: 500           # for each stack
