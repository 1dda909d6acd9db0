"""The parts of `model=forecast` that predicting needs too: windows, features and intervals."""
