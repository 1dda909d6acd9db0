"""A rough linear model on typed rows, for the checks that come before training."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from tabfit.reading.rows import LARGEST, Rows, are_usable
from tabfit.reading.schema import Schema
from tabfit.sampling import subsample

FITTED_ROWS, MOST_NUMBERS, MOST_CATEGORIES, MOST_LEVELS = 5000, 50, 12, 12


@dataclass(frozen=True)
class Pilot:
    """Ridge regression with the target and the inputs winsorised, so that no slip sways it."""

    target: str
    numbers: dict[str, np.ndarray]
    """For each column, its low, median and high value."""
    categories: dict[str, list[str]]
    coefficients: np.ndarray

    @classmethod
    def fit(cls, rows: Rows, schema: Schema) -> Self:
        rows = rows.take(subsample(np.arange(len(rows)), FITTED_ROWS))
        y = rows.values[schema.target]
        y = y.clip(*_winsorising_range(y)[::2])
        names = [column.name for column in schema.with_role("feature", "exposure")]
        ranges = {
            name: _winsorising_range(rows.values[name]) for name in names if name in rows.values
        }
        counts = {name: rows.levels[name].counts() for name in names if name in rows.levels}
        small = [name for name, found in counts.items() if len(found) <= MOST_LEVELS]

        def relevance(name: str) -> float:
            scaled = _scaled(rows.values[name], ranges[name], is_clipped=True)
            return abs(scaled @ (y - y.mean())) / (scaled.std() or np.inf)

        varying = [name for name, (low, _, high) in ranges.items() if low < high]
        chosen = sorted(varying, key=relevance)[::-1][: min(MOST_NUMBERS, len(rows) // 5)]
        pilot = cls(
            schema.target,
            {name: ranges[name] for name in chosen},
            {name: list(counts[name]) for name in small[:MOST_CATEGORIES]},
            np.empty(0),
        )
        x = pilot._design(rows, is_clipped=True)
        penalty = np.diag([0, *[0.1] * (len(x) - 1)])
        return replace(pilot, coefficients=np.linalg.solve(x @ x.T + penalty, x @ y))

    @property
    def columns(self) -> list[str]:
        return [self.target, *self.numbers, *self.categories]

    def residuals(self, rows: Rows, is_clipped: bool = True) -> np.ndarray:
        """Without clipping, it follows its inputs beyond their usual range."""
        return rows.values[self.target] - self.coefficients @ self._design(rows, is_clipped)

    def _design(self, rows: Rows, is_clipped: bool) -> np.ndarray:
        """[features, rows]."""
        features = [np.ones(len(rows))]
        features += [_scaled(rows.values[n], ends, is_clipped) for n, ends in self.numbers.items()]
        for name, keys in self.categories.items():
            levels = rows.levels[name]
            codes = pd.Index(keys).get_indexer(levels.keys)[levels.codes]
            features += [codes == code for code in range(len(keys))]
        return np.array(features)


def _winsorising_range(values: np.ndarray) -> np.ndarray:
    if not len(known := np.sort(values[are_usable(values)])):
        return np.zeros(3)
    cut = min(2 + len(known) // 150, len(known) // 2)
    return known[[cut, len(known) // 2, -1 - cut]]


def _scaled(values: np.ndarray, ends: np.ndarray, is_clipped: bool) -> np.ndarray:
    low, median, high = ends
    values = values.clip(low, high) if is_clipped else values.clip(-LARGEST, LARGEST)
    return np.nan_to_num((values - median) / (high - low))
