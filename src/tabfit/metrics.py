"""Errors in the target's units. Lower is better, and each takes scikit-learn's arguments.

They are NumPy, as scikit-learn takes a second to import; the tests compare them with its own.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Metric(NamedTuple):
    name: str
    """As in the keys of a run, such as `val_rmse`."""
    label: str
    function: Callable[..., float]
    variant: str = ""
    """Tells metrics of one name apart, such as the pinball losses of two quantiles."""

    @property
    def key(self) -> str:
        """Equal for two metrics whose values can be compared."""
        return f"{self.name}@{self.variant}" if self.variant else self.name

    def __call__(
        self, y: np.ndarray, predictions: np.ndarray | float, weight: np.ndarray | None = None
    ) -> float:
        """NaN where it is not defined for these targets."""
        predictions = np.broadcast_to(predictions, y.shape)
        if weight is None or (weight == 1).all():  # A user's own metric may take no weights.
            return float(self.function(y, predictions))
        return float(self.function(y, predictions, sample_weight=weight))


def mse(y: np.ndarray, predictions: np.ndarray, sample_weight: np.ndarray | None = None) -> float:
    return np.average((predictions - y) ** 2, weights=sample_weight)


def rmse(y: np.ndarray, predictions: np.ndarray, sample_weight: np.ndarray | None = None) -> float:
    return np.sqrt(mse(y, predictions, sample_weight))


def mae(y: np.ndarray, predictions: np.ndarray, sample_weight: np.ndarray | None = None) -> float:
    return np.average(np.abs(predictions - y), weights=sample_weight)


def rmsle(y: np.ndarray, predictions: np.ndarray, sample_weight: np.ndarray | None = None) -> float:
    if y.min() < 0:
        return np.nan
    return rmse(np.log1p(y), np.log1p(predictions.clip(min=0)), sample_weight)


def mape(y: np.ndarray, predictions: np.ndarray, sample_weight: np.ndarray | None = None) -> float:
    return np.average(np.abs(predictions / y - 1), weights=sample_weight) if y.all() else np.nan


# Every run logs those that its target allows, so that `compare --metric` can rank by any.
METRICS = {
    function.__name__: Metric(function.__name__, function.__name__.upper(), function)
    for function in (rmse, mse, mae, rmsle, mape)
}
