"""Where a model errs, and what it relies on."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from tabfit.evaluation.scoring import predict_rows
from tabfit.features.dataset import Dataset
from tabfit.predictor.predictor import Predictor
from tabfit.reading.rows import Levels, Rows
from tabfit.sampling import subsample
from tabfit.table.summary import Cell, as_records, cell_text
from tabfit.table.table import Table

EXAMINED_ROWS = 20_000
DEPENDENCE_ROWS, DEPENDENCE_POINTS, DEPENDENCE_LEVELS = 150, 24, 8
SEGMENT_ROWS = 15


class Segment(NamedTuple):
    column: str
    values: str
    rows: int
    rmse: float
    bias: float


class Dependence(NamedTuple):
    column: str
    values: list[float] | list[str]
    predictions: np.ndarray


@dataclass
class Diagnostics:
    """A sample of the test rows or, without any, of the training rows."""

    predictor: Predictor
    part: str
    rows: Rows
    x: np.ndarray
    y: np.ndarray
    outputs: np.ndarray

    @classmethod
    def of(cls, predictor: Predictor, data: Dataset, table: Table) -> "Diagnostics":
        part = "test" if len(data.test_rows) else "training"
        most = min(EXAMINED_ROWS, 4_000_000 // data.x.shape[1])
        index = subsample(data.test_rows if part == "test" else data.train_rows, most)
        outputs = predict_rows(predictor, data, index, predictor.level(None))
        return cls(predictor, part, table.take(index), data.take(index), data.y[index], outputs)

    @property
    def errors(self) -> np.ndarray:
        return self.outputs[0] - self.y

    def dependence(self, column: str) -> Dependence | None:
        """The mean prediction as one column is set to each of some values."""
        features = self.predictor.features
        vocabulary = next((v for v in features.vocabularies if v.column == column), None)
        values: list[float] | list[str]
        if vocabulary:
            shown = self.predictor.schema.column(column).shown
            values = [shown(key) for key in vocabulary.keys[:DEPENDENCE_LEVELS]]
            grid = self.rows.take(np.zeros(len(values), dtype=int))
            grid.levels[column] = Levels(np.arange(len(values)), vocabulary.keys)
        elif column in features.number_columns and not np.isnan(self.rows.values[column]).all():
            shares = np.linspace(0.02, 0.98, DEPENDENCE_POINTS)
            points = np.unique(np.nanquantile(self.rows.values[column], shares, method="nearest"))
            values, grid = points.tolist(), self.rows.take(np.zeros(len(points), dtype=int))
            grid.values[column] = points
        else:
            return None
        settings = features.transform(grid).x
        x = self.x[subsample(np.arange(len(self.x)), DEPENDENCE_ROWS)]
        names, codes = features.origin_names, features.origin_codes
        varied = np.where(codes == names.index(column), settings[:, None], x)
        predictions = self.predictor.outputs(varied.reshape(-1, x.shape[1]))[0]
        return Dependence(column, values, predictions.reshape(len(values), -1).mean(axis=1))

    def worst_rows(self, columns: list[str], count: int = 8) -> list[dict[str, Cell]]:
        schema = self.predictor.schema
        worst = np.argsort(-np.abs(self.errors))[:count]
        wanted = dict.fromkeys([schema.target, *schema.date_columns, *columns])
        names = [name for name in wanted if name in schema.names]
        records = as_records(self.rows.take(worst), [schema.column(name) for name in names])
        predictions = self.outputs[0, worst].tolist()
        return [
            {"(predicted)": value} | record
            for value, record in zip(predictions, records, strict=True)
        ]

    def worst_segments(self, columns: list[str], count: int = 6) -> list[Segment]:
        """For each column, its category or fifth with the largest error."""
        frame = pd.DataFrame({"error": self.errors, "square": self.errors**2})
        segments = []
        for name in columns:
            if (labels := self._segment_labels(name)) is None:
                continue
            groups = frame.groupby(labels)
            means = groups.mean()[groups.size() >= max(SEGMENT_ROWS, len(frame) // 200)]
            if len(means) > 1:
                label = means["square"].idxmax()
                rmse, bias = np.sqrt(means["square"][label]), means["error"][label]
                rows = groups.size()[label]
                segments.append(Segment(name, label or "(missing)", rows, rmse, bias))
        return sorted(segments, key=lambda segment: -segment.rmse)[:count]

    def _segment_labels(self, name: str) -> np.ndarray | None:
        if name in self.rows.levels:
            levels, column = self.rows.levels[name], self.predictor.schema.column(name)
            return Levels(levels.codes, list(map(column.shown, levels.keys))).texts()
        values = self.rows.values.get(name, np.empty(0))
        if name not in self.predictor.features.number_columns or np.isnan(values).all():
            return None
        edges = np.unique(np.nanquantile(values, [0.2, 0.4, 0.6, 0.8], method="lower"))
        bins = np.where(np.isnan(values), -1, np.searchsorted(edges, values))
        labels = np.full(len(values), "", dtype=object)
        for number in np.unique(bins[bins >= 0]):
            ends = (cell_text(float(end(values[bins == number]))) for end in (np.min, np.max))
            labels[bins == number] = " to ".join(dict.fromkeys(ends))
        return labels
