"""`model.loss=quantile`: the pinball loss, which aims at a quantile (Koenker and Bassett, 1978)."""

from typing import Any

import numpy as np

from tabfit.metrics import Metric
from tabfit.objectives import Array, Objective
from tabfit.sampling import weighted_quantile


class PinballLoss(Objective):
    constant_name = "the overall quantile"

    quantile: float

    def loss(self, raw: Array, y: Array) -> Array:
        return self.gradient(raw, y) * (raw - y)

    def gradient(self, raw: Array, y: Array) -> Array:
        return (raw > y) * 1.0 - self.quantile

    def fit_intercept_only(self, y: np.ndarray, weight: np.ndarray) -> float:
        return float(weighted_quantile(y, self.quantile, weight))

    @property
    def caveat(self) -> str:
        return f"By design, about {self.quantile * 100:g}% of the true values lie below them."

    @property
    def metric(self) -> Metric:
        def pinball(y: np.ndarray, predictions: np.ndarray, sample_weight: Any = None) -> float:
            return np.average(self.loss(predictions, y), weights=sample_weight)

        return Metric("pinball", f"pinball loss ({self.quantile:g})", pinball, str(self.quantile))

    @property
    def boosting_parameters(self) -> dict[str, Any]:
        return {"loss": "quantile", "quantile": self.quantile}
