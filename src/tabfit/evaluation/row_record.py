"""Which rows a run trained and tested on. It is a file of the run, never of the model's folder.

A row is known by a hash of the cells that the model reads, so it is found again in a table that
has been reordered, has grown, or has gained other columns.
"""

import io
import json
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from tabfit.features.dataset import Dataset, sampled
from tabfit.features.pipeline import Features
from tabfit.reading.rows import Rows
from tabfit.reading.schema import Schema
from tabfit.splitters import UNUSED
from tabfit.table.identity import content_hashes
from tabfit.table.table import Table


def hashed_columns(features: Features, schema: Schema) -> list[str]:
    return list(dict.fromkeys([*features.required_columns, schema.target]))


class ColumnSummary(NamedTuple):
    """What a column was like, for telling whether new cells are sound."""

    blank: float
    zero: float = 1
    """Both are shares of the rows."""
    low: float = 0
    high: float = np.inf
    """The first and the last percentile of the sizes of its numbers, zeros aside."""
    largest: float = np.inf

    @classmethod
    def of(cls, rows: Rows, name: str, schema: Schema) -> Self:
        blank = float(rows.are_blank(name).mean())
        times = {*schema.date_columns, *schema.datetime_names}
        sizes = np.abs(rows.values.get(name, np.empty(0)))
        if name in times or not (sizes > 0).any():
            return cls(blank)
        low, high, largest = np.quantile(sizes[sizes > 0], [0.01, 0.99, 1]).tolist()
        return cls(blank, float(np.mean(sizes == 0)), low, high, largest)


def summaries(rows: Rows, names: list[str], schema: Schema) -> dict[str, ColumnSummary]:
    return {name: ColumnSummary.of(rows, name, schema) for name in names}


class Sides(NamedTuple):
    """For each row of a table, what it was to a run."""

    is_trained: np.ndarray
    test_place: np.ndarray
    """Among the test rows, in the order of time or of groups; -1 for other rows."""
    is_used: np.ndarray
    """Whether the run trained or tested on it. A further copy of such a row is not."""
    is_left_out: np.ndarray
    out_of_fold: np.ndarray


@dataclass(frozen=True, eq=False)
class RowRecord:
    train: np.ndarray
    test: np.ndarray
    left_out: np.ndarray
    columns: dict[str, ColumnSummary]
    out_of_fold: np.ndarray = field(default_factory=lambda: np.empty(0, np.float32))
    """For a run without test rows, a prediction or NaN for each of `train`."""

    @classmethod
    def of(cls, table: Table, data: Dataset) -> Self:
        names = hashed_columns(data.features, table.schema)
        hashes = np.concatenate([content_hashes(rows, names) for rows in table.batches(names)])
        test = data.test_rows[np.argsort(data.unit[data.test_rows], kind="stable")]
        used = sampled(np.flatnonzero(data.fold != UNUSED), table.schema)
        columns = summaries(Rows.pick(table.batches(names), used), names, table.schema)
        return cls(hashes[data.fold >= 0], hashes[test], hashes[data.fold == UNUSED], columns)

    def sides(self, hashes: np.ndarray) -> Sides:
        """Rows that are equal by chance may be on both sides. They count as test rows."""
        codes, distinct = pd.factorize(hashes)
        index = pd.Index(distinct)
        # A recorded row that the table lacks gets the last entry.
        train, test, left_out = map(index.get_indexer, (self.train, self.test, self.left_out))
        used = np.bincount(np.append(train, test) % (len(index) + 1), minlength=len(index))
        places = np.full(len(index) + 1, -1)
        places[test] = np.arange(len(test))
        predictions = np.full(len(index) + 1, np.nan, np.float32)
        predictions[train[: len(self.out_of_fold)]] = self.out_of_fold
        earlier = pd.Series(codes).groupby(codes, sort=False).cumcount().to_numpy()
        is_known = used[codes] > 0
        return Sides(
            is_trained=is_known & (places[codes] < 0),
            test_place=places[codes],
            is_used=earlier < used[codes],
            is_left_out=np.isin(codes, left_out) & ~is_known,
            out_of_fold=predictions[codes],
        )

    def __len__(self) -> int:
        return len(self.train) + len(self.test)

    def to_bytes(self) -> bytes:
        columns = np.array(json.dumps(self.columns))
        np.savez(
            file := io.BytesIO(), self.train, self.test, self.left_out, columns, self.out_of_fold
        )
        return file.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        train, test, left_out, text, predictions = np.load(io.BytesIO(content)).values()
        columns = {name: ColumnSummary(*values) for name, values in json.loads(str(text)).items()}
        return cls(train, test, left_out, columns, predictions)
