"""`model.loss=mse`: squared error, which aims at the mean."""

from typing import Any

import numpy as np

from tabfit.metrics import METRICS, Metric
from tabfit.objectives import Array, Objective


class SquaredError(Objective):
    predicts_mean = True
    newton_rounds = 1
    constant_name = "the mean"

    @property
    def degree(self) -> float:
        return 2

    def loss(self, raw: Array, y: Array) -> Array:
        return (raw - y) ** 2

    def gradient(self, raw: Array, y: Array) -> Array:
        error = raw - y
        error += error
        return error

    def fit_intercept_only(self, y: np.ndarray, weight: np.ndarray) -> float:
        return float(np.average(y, weights=weight))

    @property
    def metric(self) -> Metric:
        return METRICS["rmse"]

    @property
    def boosting_parameters(self) -> dict[str, Any]:
        return {"loss": "squared_error"}
