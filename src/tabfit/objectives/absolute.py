"""`model.loss=absolute`: absolute error, which aims at the median."""

from typing import Any

import numpy as np

from tabfit.metrics import METRICS, Metric
from tabfit.objectives import Array, Objective
from tabfit.sampling import weighted_quantile


class AbsoluteError(Objective):
    constant_name = "the median"

    def loss(self, raw: Array, y: Array) -> Array:
        return abs(raw - y)

    def gradient(self, raw: Array, y: Array) -> Array:
        return (raw > y) * 1.0 - (raw < y) * 1.0

    def fit_intercept_only(self, y: np.ndarray, weight: np.ndarray) -> float:
        return float(weighted_quantile(y, 0.5, weight))

    @property
    def metric(self) -> Metric:
        return METRICS["mae"]

    @property
    def boosting_parameters(self) -> dict[str, Any]:
        return {"loss": "absolute_error"}
