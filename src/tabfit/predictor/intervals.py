"""Prediction intervals: calibrated multiples of the error that is expected of each row."""

import numpy as np

from tabfit.features.features import Features, Input
from tabfit.features.scaling import Scale
from tabfit.records import Record

LEVELS = np.append(np.arange(0, 200) / 200, [0.998, 0.999, 1])
# The logarithm of an expected error stays within this of the average one's.
LOG_LIMIT = 8


class Intervals(Record):
    below: list[float]
    above: list[float]
    """The bounds at each of LEVELS, as multiples of the expected error."""
    center: float = 0
    spread: float = 1
    """Of the predictions, which are the spread network's first input."""
    ignores_trend: bool = False
    trust: float = 1
    """The power to which the spread network's expected errors are taken."""

    def multiples(self, level: float) -> np.ndarray:
        at = np.searchsorted(LEVELS, level - 1e-9)
        return np.array([[self.below[at]], [self.above[at]]])


def spread_features(features: Features) -> Features:
    first = Input(
        name="prediction", origin="", source=0, kind="number", scale=Scale(median=0, reach=0)
    )
    return features.model_copy(update={"inputs": [first, *features.inputs]})


def spread_inputs(
    intervals: Intervals, features: Features, x: np.ndarray, predictions: np.ndarray
) -> np.ndarray:
    inputs = np.empty((len(x), x.shape[1] + 1), dtype=np.float32)
    inputs[:, 0], inputs[:, 1:] = (predictions - intervals.center) / intervals.spread, x
    if intervals.ignores_trend:  # A calm last month says little about the next.
        inputs[:, 1:][:, features.trends] = 0
    return inputs
