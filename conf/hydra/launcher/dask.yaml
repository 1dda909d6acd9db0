# Sends the stacks to a Dask cluster whose workers have tabfit installed.
_target_: hydra_plugins.tabfit_sweeps.plugins.DaskLauncher
address: null            # the scheduler's, such as tcp://127.0.0.1:8786
memory_mb: 500           # for each stack
