"""Centring and scaling one feature, and a profile of a column to notice drift against."""

from collections.abc import Sequence
from statistics import NormalDist
from typing import Self

import numpy as np

from tabfit.arrays import may_hold, stack
from tabfit.records import FrozenRecord
from tabfit.sampling import weighted_quantile

# A value this many spreads from the median is a fault in the data, and counts as missing.
ABSURD = 1e9
# Scaled values stop here, so that no input can overflow a network.
FARTHEST = 1e15
PROFILE_BINS = 10
_QUANTILES = np.linspace(0.002, 0.998, 101)


class Scale(FrozenRecord):
    median: float
    reach: float
    """A value further from the median counts as missing."""
    is_binary: bool = False
    center: float = 0
    spread: float = 1
    knots: list[float] | None = None
    """For quantile scaling: values that map to `scores`, which are normally distributed."""
    scores: list[float] | None = None


class Scaler:
    """Applies the scales of many features at once. A flag becomes 1 where it is missing, else 0."""

    def __init__(self, scales: Sequence[Scale], are_flags: Sequence[bool]) -> None:
        constants = np.array([(s.median, s.reach, s.center, s.spread) for s in scales])
        self.median, reach, self._center, self._spread = constants.reshape(-1, 4).T[..., None]
        self._low, self._high = self.median - reach, self.median + reach
        self._is_flag = np.array(are_flags)[:, None] if any(are_flags) else None
        self._curves = {at: np.array([s.knots, s.scores]) for at, s in enumerate(scales) if s.knots}
        farthest = np.abs(self.median - self._center) + reach
        self._may_overflow = bool((farthest > FARTHEST * self._spread).any())

    def __call__(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """[features, rows], which is overwritten → the scaled values, and which were missing."""
        missing = ~((values >= self._low) & (values <= self._high))
        if may_hold(missing):
            np.copyto(values, self.median, where=missing)
        if self._is_flag is not None:
            np.copyto(values, missing, where=self._is_flag)
        if curves := self._curves:
            rows = enumerate(values)
            values = stack([np.interp(v, *curves[at]) if at in curves else v for at, v in rows])
        values -= self._center
        values /= self._spread
        return values.clip(-FARTHEST, FARTHEST) if self._may_overflow else values, missing


def fit_scale(values: np.ndarray, weight: np.ndarray, method: str) -> Scale | None:
    """None if the values do not vary."""
    values, weight = values[known := ~np.isnan(values)], weight[known]
    if not len(values) or values.min() == values.max():
        return None
    low, median, high = weighted_quantile(values, [0.25, 0.5, 0.75], weight)
    distances = np.abs(values - median)
    reach = ABSURD * np.quantile(distances[distances > 0], 0.9, method="lower")
    values, weight = values[sane := distances <= reach], weight[sane]
    is_binary = bool(((values == values.min()) | (values == values.max())).all())
    scale = Scale(median=median, reach=reach, is_binary=is_binary)
    if method == "standard":
        mean = np.average(values, weights=weight)
        deviation = np.sqrt(np.average((values - mean) ** 2, weights=weight))
        return scale.replace(center=float(mean), spread=float(deviation) or 1.0)
    if method == "robust":
        # Where most values are equal or nearly so, the quartiles say little about the rest.
        first, last = weighted_quantile(values, [0.02, 0.98], weight)
        spread = max(high - low, (last - first) / 20) if high > low else np.ptp(values) / 2
        return scale.replace(center=float(median), spread=float(spread) or 1.0)
    if method == "quantile":
        quantiles = weighted_quantile(values, [0, *_QUANTILES, 1], weight)
        knots, tie = np.unique(quantiles, return_inverse=True)
        shares = np.bincount(tie, [0.001, *_QUANTILES, 0.999]) / np.bincount(tie)
        scores = np.array(list(map(NormalDist().inv_cdf, shares)))
        return scale.replace(knots=_extended(knots), scores=_extended(scores))
    return scale


def _extended(points: np.ndarray) -> list[float]:
    """With a far point at each end, so that a value beyond the training range shows as such."""
    far = 10 * np.ptp(points)
    return [float(points[0] - far), *points.tolist(), float(points[-1] + far)]


def supported_range(values: np.ndarray) -> tuple[float, float]:
    """The extremes of the values, less any few that lie a whole span apart from the others."""
    ordered = np.sort(values)
    few = max(2, len(ordered) // 500)
    span = ordered[-1 - len(ordered) // 50] - ordered[len(ordered) // 50]
    if not span or len(ordered) < 50:
        return float(ordered[0]), float(ordered[-1])
    low = max(np.flatnonzero(np.diff(ordered[: few + 1]) > span) + 1, default=0)
    high = min(np.flatnonzero(np.diff(ordered[-few - 1 :]) > span), default=few)
    return float(ordered[low]), float(ordered[high - few - 1])


class Profile(FrozenRecord):
    """How a column's training values were distributed."""

    low: float
    high: float
    edges: list[float]
    shares: list[float]
    """Of the rows in each bin; the last bin is for missing values."""

    @classmethod
    def fit(cls, values: np.ndarray) -> Self:
        known = values[~np.isnan(values)]
        edges = np.unique(np.quantile(known, np.linspace(0, 1, PROFILE_BINS + 1)[1:-1]))
        low, high = supported_range(known)
        profile = cls(low=low, high=high, edges=edges.tolist(), shares=[])
        return profile.replace(shares=(profile.counts(values) / len(values)).tolist())

    def counts(self, values: np.ndarray) -> np.ndarray:
        bins = np.where(np.isnan(values), len(self.edges) + 1, np.searchsorted(self.edges, values))
        return np.bincount(bins, minlength=len(self.edges) + 2)
