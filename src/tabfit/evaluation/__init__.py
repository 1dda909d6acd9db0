"""How good a model is: metrics, baselines, importance, plots and the report."""
