"""Columns of numbers."""

from collections.abc import Iterator
from typing import Self

import numpy as np

from tabfit.reading.rows import Rows
from tabfit.steps import FeatureStep, RawFeature, TrainingSample


class NumberStep(FeatureStep):
    order = 0

    columns: list[str]

    @classmethod
    def fit(cls, sample: TrainingSample) -> Self | None:
        columns = [name for name in sample.columns("number") if _varies(sample.rows.values[name])]
        return cls(columns=columns) if columns else None

    def transform(self, rows: Rows) -> Iterator[RawFeature]:
        return map(RawFeature, self.columns, self.columns, self.values(rows))

    def values(self, rows: Rows) -> Iterator[np.ndarray]:
        return map(rows.values.__getitem__, self.columns)

    @property
    def required_columns(self) -> list[str]:
        return self.columns

    @property
    def number_columns(self) -> list[str]:
        return self.columns


def _varies(values: np.ndarray) -> bool:
    known = values[~np.isnan(values)]
    return len(known) > 0 and (len(known) < len(values) or known.min() < known.max())
