"""Where a model errs, and what it relies on."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from tabfit.evaluation.reference import Predicted
from tabfit.evaluation.scoring import predict_rows
from tabfit.evaluation.segments import DATE_PARTS, MISSING
from tabfit.features.dataset import Dataset
from tabfit.formatting import Cell
from tabfit.predictor.predictor import Predictor
from tabfit.reading.dates import as_datetimes
from tabfit.reading.rows import Levels, Rows
from tabfit.sampling import subsample
from tabfit.table.summary import as_records
from tabfit.table.table import Table

EXAMINED_ROWS = 20_000
DEPENDENCE_ROWS, DEPENDENCE_POINTS, DEPENDENCE_LEVELS = 150, 24, 8
# A part of a date is shown if its effect is this share of the largest part's.
LEAST_EFFECT = 0.1
# Rows of the table, and their out-of-fold predictions.
Validation = tuple[np.ndarray, np.ndarray]


class Dependence(NamedTuple):
    column: str
    values: list[float] | list[str]
    predictions: np.ndarray
    is_ordered: bool = True


class WorstRow(NamedTuple):
    number: int
    """Among the table's data rows, from 1."""
    actual: float
    predicted: float
    cells: dict[str, Cell]


@dataclass
class Diagnostics:
    """A sample of the test rows or, without any, of the validation or the training rows."""

    predictor: Predictor
    part: str
    count: int
    """Of all rows of that part."""
    index: np.ndarray
    rows: Rows
    x: np.ndarray
    outputs: np.ndarray
    predicted: Predicted
    """For validation rows these are out of fold, unlike `outputs`."""

    @classmethod
    def of(
        cls, predictor: Predictor, data: Dataset, table: Table, validation: Validation | None = None
    ) -> "Diagnostics":
        part, every, out_of_fold = "test", data.test_rows, None
        if not len(every) and validation and len(validation[0]):
            order = np.argsort(validation[0])
            part, every, out_of_fold = "validation", validation[0][order], validation[1][order]
        elif not len(every):
            part, every = "training", data.train_rows
        kept = subsample(np.arange(len(every)), min(EXAMINED_ROWS, 4_000_000 // data.x.shape[1]))
        index, level = every[kept], predictor.level(None) if out_of_fold is None else None
        outputs = predict_rows(predictor, data, index, level)
        predictions = outputs[0] if out_of_fold is None else out_of_fold[kept]
        predicted = Predicted(data.y[index], predictions, data.weight[index])
        rows, x = table.take(index), data.take(index)
        return cls(predictor, part, len(every), index, rows, x, outputs, predicted)

    @property
    def bounds(self) -> np.ndarray:
        return self.outputs[1:]

    def dependence(self, column: str) -> Iterator[Dependence]:
        """The mean prediction as one column, or each part of a date, is set to some values."""
        features = self.predictor.features
        if vocabulary := next((v for v in features.vocabularies if v.column == column), None):
            shown = self.predictor.schema.column(column).shown
            levels = [shown(key) or MISSING for key in vocabulary.keys[:DEPENDENCE_LEVELS]]
            grid = self.rows.take(np.zeros(len(levels), dtype=int))
            grid.levels[column] = Levels(np.arange(len(levels)), vocabulary.keys)
            yield Dependence(column, levels, self._varied(column, grid, len(levels)), False)
        elif column in features.number_columns and not np.isnan(self.rows.values[column]).all():
            shares = np.linspace(0.02, 0.98, DEPENDENCE_POINTS)
            points = np.unique(np.nanquantile(self.rows.values[column], shares, method="nearest"))
            grid = self.rows.take(np.zeros(len(points), dtype=int))
            grid.values[column] = points
            yield Dependence(column, points.tolist(), self._varied(column, grid, len(points)))
        elif column in self.predictor.schema.datetime_names:
            curves = list(self._date_dependence(column))
            largest = max((np.ptp(curve.predictions) for curve in curves), default=0)
            yield from (c for c in curves if np.ptp(c.predictions) > LEAST_EFFECT * largest)

    def _date_dependence(self, column: str) -> Iterator[Dependence]:
        inputs = [i.name for i in self.predictor.features.inputs]
        seconds = self.rows.values[column][self._averaged]
        for name, part in DATE_PARTS.items():
            if any(feature.startswith(f"{column}: {part.cycle}") for feature in inputs):
                now = part.of(pd.DatetimeIndex(as_datetimes(seconds))).to_numpy(float)
                steps = np.arange(count := len(part.labels))[:, None] - now
                grid = self.rows.take(np.tile(self._averaged, count))
                grid.values[column] = (seconds + part.shift(steps)).ravel()
                yield Dependence(
                    f"{name} ({column})", part.labels, self._varied(column, grid, count)
                )

    @property
    def _averaged(self) -> np.ndarray:
        return subsample(np.arange(len(self.x)), DEPENDENCE_ROWS)

    def _varied(self, column: str, grid: Rows, count: int) -> np.ndarray:
        """`grid` has `count` settings: each as one row, or as one for each of `_averaged`."""
        features, x = self.predictor.features, self.x[self._averaged]
        is_varied = features.origin_codes == features.origin_names.index(column)
        is_varied[features.trends] = False
        varied = np.where(is_varied, features.transform(grid).x.reshape(count, -1, x.shape[1]), x)
        return self.predictor.outputs(varied.reshape(-1, x.shape[1]))[0].reshape(count, -1).mean(1)

    def worst_rows(self, columns: list[str], count: int = 8) -> list[WorstRow]:
        schema, (y, predictions, _) = self.predictor.schema, self.predicted
        worst = np.argsort(-np.abs(self.predicted.residuals))[:count]
        names = [n for n in dict.fromkeys([*schema.date_columns, *columns]) if n in schema.names]
        records = as_records(self.rows.take(worst), [schema.column(name) for name in names])
        return [
            WorstRow(int(self.index[at]) + 1, y[at], predictions[at], record)
            for at, record in zip(worst, records or [{}] * len(worst), strict=True)
        ]
