# Every combination of the values.
_target_: hydra_plugins.tabfit_sweeps.plugins.GridSweeper
