"""`model.loss=tweedie`: the deviance of a Tweedie distribution, with a log link (Jørgensen, 1987).

Its variance is the mean to a power. Between 1 and 2 that suits costs, most of which are zero.
"""

import math
from typing import Any, Self

import numpy as np

from tabfit.errors import TabfitError
from tabfit.metrics import Metric
from tabfit.objectives import Array, Objective
from tabfit.settings.schema import Settings

# Raw outputs stop here, so that no step overflows.
RAW_LIMIT = 15.0


class TweedieDeviance(Objective):
    """A raw output is the logarithm of the prediction over the mean target."""

    predicts_mean = True
    newton_rounds = 25
    constant_name = "the mean"

    tweedie_power: float = 1.5

    @property
    def variance_power(self) -> float:
        return self.tweedie_power

    @property
    def degree(self) -> float:
        return 2 - self.variance_power

    @property
    def exposure_power(self) -> float:
        return self.degree

    @property
    def loss_unit(self) -> float:
        return math.exp(self.center) ** self.degree

    def check_targets(self, y: np.ndarray, settings: Settings) -> None:
        wrong = y <= 0 if self.variance_power == 2 else y < 0
        if wrong.any() or not y.any():
            needed = "positive" if self.variance_power == 2 else "not negative, nor all zero"
            found = (
                f"{int(wrong.sum()):,} are not, such as {y[wrong][0]:g}" if y.any() else "all are 0"
            )
            raise TabfitError(f"model.loss={self.kind} needs targets that are {needed}; {found}.")
        if settings.features.log_target:
            raise TabfitError(f"model.loss={self.kind} has a log link: unset features.log_target.")

    def fit(self, y: np.ndarray, weight: np.ndarray, settings: Settings) -> Self:
        center = math.log(np.average(y, weights=weight))
        fitted = self.replace(log_offset=0, center=center, is_nonnegative=True)
        low, high = fitted.link(np.array([y.min(), y.max()])).clip(-RAW_LIMIT / 2).tolist()
        return fitted.replace(raw_range=(low, high))

    def encode_target(self, y: np.ndarray) -> np.ndarray:
        return y / math.exp(self.center)

    def residuals(self, raw: np.ndarray, y: np.ndarray) -> np.ndarray:
        return self.encode_target(y) / _mean(raw) - 1

    def loss(self, raw: Array, y: Array) -> Array:
        return self._deviance(y, _mean(raw))

    def gradient(self, raw: Array, y: Array) -> Array:
        mean = _mean(raw)
        return 2 * (mean - y) * mean ** (1 - self.variance_power)

    def first_newton_step(self, y: Array) -> tuple[Array, Array]:
        return self.newton_step(_log((y + 1) / 2), y)

    def newton_step(self, raw: Array, y: Array) -> tuple[Array, Array]:
        """Fisher scoring. The weights are on the target's scale, which the penalty refers to."""
        mean = _mean(raw)
        return raw + y / mean - 1, mean**self.degree * self.loss_unit

    def fit_intercept_only(self, y: np.ndarray, weight: np.ndarray) -> float:
        return float(np.average(y, weights=weight))

    @property
    def metric(self) -> Metric:
        def deviance(y: np.ndarray, predictions: np.ndarray, sample_weight: Any = None) -> float:
            if y.min() < 0 or (self.variance_power == 2 and not y.all()):
                return np.nan
            positive = predictions.clip(min=1e-9 * (y.mean() or 1))
            return np.average(self._deviance(y, positive), weights=sample_weight)

        name, label = f"{self.kind}_deviance", f"{self.kind.capitalize()} deviance"
        return Metric(name, label, deviance, f"{self.variance_power:g}")

    @property
    def boosting_parameters(self) -> dict[str, Any]:
        return {"loss": "gamma" if self.variance_power == 2 else "poisson"}

    def _deviance(self, y: Array, mean: Array) -> Array:
        power = self.variance_power
        if power in (1, 2):
            log_ratio = _log((y / mean).clip(min=1e-30))
            return 2 * (y * log_ratio - y + mean if power == 1 else y / mean - 1 - log_ratio)
        first = y ** (2 - power) / ((1 - power) * (2 - power))
        return 2 * (
            first - y * mean ** (1 - power) / (1 - power) + mean ** (2 - power) / (2 - power)
        )


def _mean(raw: Array) -> Array:
    return math.e ** raw.clip(-RAW_LIMIT, RAW_LIMIT)


def _log(values: Any) -> Any:
    return np.log(values) if isinstance(values, np.ndarray) else values.log()
