"""Centring and scaling numbers, and the target."""

from statistics import NormalDist
from typing import Literal

import numpy as np

from tabfit.errors import TabfitError
from tabfit.records import Record

# A value this many spreads from the median is a fault in the data, and counts as missing.
ABSURD = 1e9
_QUANTILES = np.linspace(0.002, 0.998, 101)


class Scale(Record):
    median: float
    reach: float
    is_binary: bool = False
    center: float = 0
    spread: float = 1
    knots: list[float] | None = None
    """For quantile scaling: values that map to `scores`, which are normally distributed."""
    scores: list[float] | None = None


def fit_scale(values: np.ndarray, method: str) -> Scale | None:
    """None if the values do not vary."""
    values = values[~np.isnan(values)]
    if not len(values) or values.min() == values.max():
        return None
    low, median, high = np.quantile(values, [0.25, 0.5, 0.75])
    distances = np.abs(values - median)
    reach = ABSURD * np.quantile(distances[distances > 0], 0.9, method="lower")
    values = values[distances <= reach]
    is_binary = bool(((values == values.min()) | (values == values.max())).all())
    scale = Scale(median=median, reach=reach, is_binary=is_binary)
    if method == "standard":
        scale.center, scale.spread = values.mean(), values.std()
    elif method == "robust":
        # Where most values are equal or nearly so, the quartiles say little about the rest.
        first, last = np.quantile(values, [0.02, 0.98])
        scale.center = median
        scale.spread = max(high - low, (last - first) / 20) if high > low else np.ptp(values) / 2
    elif method == "quantile":
        knots, tie = np.unique(np.quantile(values, [0, *_QUANTILES, 1]), return_inverse=True)
        shares = np.bincount(tie, [0.001, *_QUANTILES, 0.999]) / np.bincount(tie)
        scale.knots, scale.scores = knots.tolist(), list(map(NormalDist().inv_cdf, shares))
    return scale


class Target(Record):
    """The target as a network sees it."""

    log_offset: Literal[0, 1] | None
    center: float
    spread: float
    scale_up: float = 1
    """Undoing a logarithm gives the median; this brings it to the mean."""

    @classmethod
    def fit(cls, y: np.ndarray, log: bool, scale: bool) -> "Target":
        if log and y.min() < 0:
            raise TabfitError("features.log_target needs a target without negative values.")
        offset: Literal[0, 1] | None = None if not log else 0 if y.min() > 0 else 1
        target = cls(log_offset=offset, center=0, spread=1)
        if scale:
            values = target.encode(y)
            target.center, target.spread = float(values.mean()), float(values.std()) or 1.0
        return target

    def encode(self, y: np.ndarray) -> np.ndarray:
        values = y if self.log_offset is None else np.log(np.maximum(y + self.log_offset, 1e-300))
        return (values - self.center) / self.spread

    def decode(self, encoded: np.ndarray) -> np.ndarray:
        values = encoded.astype(np.float64) * self.spread + self.center
        if self.log_offset is None:
            return values
        return np.exp(np.minimum(values, 80)) * self.scale_up - self.log_offset
