"""From a dataset and settings to a Predictor. Start with `train.py`."""
