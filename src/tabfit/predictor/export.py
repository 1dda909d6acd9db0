"""Predicting a whole source into a file, a batch at a time."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import numpy as np
import pyarrow as pa

from tabfit.errors import TabfitError, counted, listing
from tabfit.files import replacing
from tabfit.predictor.drift import Drift
from tabfit.predictor.explain import explain
from tabfit.predictor.predictor import Batch, Predictor
from tabfit.predictor.writers import write_csv, write_parquet
from tabfit.table.dates import date_text
from tabfit.table.summary import cell_text
from tabfit.table.text import find_name

Item = TypeVar("Item")


class Export:
    def __init__(self, predictor: Predictor, level: float | None, explained: bool) -> None:
        self._predictor, self._level, self._explained = predictor, predictor.level(level), explained
        self._drift = Drift(predictor)
        self._rows = 0
        self._scored = np.zeros(4)

    def write(self, batches: Iterator[Batch], path: Path) -> None:
        suffix = path.suffix.lower()
        if suffix not in (".csv", ".txt", "", ".parquet", ".pq"):
            raise TabfitError(f"The output must be a .csv or a .parquet file, not {path.name}.")
        is_parquet = suffix in (".parquet", ".pq")
        with replacing(path) as draft:
            tables = _ahead(self._table(batch, is_parquet) for batch in _ahead(batches))
            (write_parquet if is_parquet else write_csv)(tables, draft)
            if not self._rows:
                raise TabfitError("The input has no rows to predict.")

    def notes(self) -> list[str]:
        notes = self._drift.notes()
        count, squared, absolute, covered = self._scored
        if count:
            coverage = f"; {covered / count:.0%} lie within their interval" if self._level else ""
            notes.append(
                f"Against {self._predictor.schema.target!r} in {counted(int(count), 'row')}: RMSE "
                f"{cell_text(np.sqrt(squared / count))}, MAE {cell_text(absolute / count)}{coverage}."
            )
        return notes

    def _table(self, batch: Batch, typed: bool) -> pa.Table:
        predictor = self._predictor
        outputs = predictor.outputs(batch.x, self._level)
        self._rows += len(batch.rows)
        self._drift.observe(batch)
        self._score(batch.rows.values.get(predictor.schema.target), outputs)
        added = dict(zip(predictor.output_names, outputs, strict=True))
        if self._explained:
            base, contributions = explain(predictor, batch.x)
            added["contribution (typical row)"] = np.full(len(batch.rows), base)
            added |= {f"contribution: {name}": own for name, own in contributions.items()}

        cells = dict(batch.cells)
        for column in predictor.required if typed else ():
            if column.kind == "number" and (name := find_name(column.name, list(cells))):
                cells[name] = pa.array(batch.rows.values[column.name], from_pandas=True)
        taken = {*cells, *added}
        names = [_free(name, taken) if name in added else name for name in cells]
        return pa.table([*cells.values(), *added.values()], names=[*names, *added])

    def _score(self, y: np.ndarray | None, outputs: np.ndarray) -> None:
        if y is not None:
            outputs, y = outputs[:, ~np.isnan(y)], y[~np.isnan(y)]
            errors = np.abs(outputs[0] - y)
            covered = np.count_nonzero((outputs[1] <= y) & (y <= outputs[2])) if self._level else 0
            self._scored += (len(y), np.square(errors).sum(), errors.sum(), covered)


def next_steps(predictor: Predictor) -> Iterator[Batch]:
    """The rows that follow a model's stored history."""
    lags = predictor.features.lags
    if not lags:
        raise TabfitError("Give a FILE to predict. Only a model with lags forecasts without one.")
    rows = lags.next_rows()
    features = predictor.features
    needed = [*features.columns, *(own.column for own in features.vocabularies)]
    needed += [calendar.moment for calendar in features.calendars]
    if absent := [name for name in needed if name != lags.moment and name not in rows.levels]:
        raise TabfitError(
            f"Give a FILE with the next rows: this model also needs {listing(absent)}."
        )
    cells = {lags.moment: pa.array(list(map(date_text, rows.values[lags.moment])))}
    cells |= {name: pa.array(own.texts(), pa.string()) for name, own in rows.levels.items()}
    yield predictor.batch(cells, rows, predictor.history(rows))


def _free(name: str, taken: set[str]) -> str:
    while name in taken:
        name += "_input"
    return name


def _ahead(items: Iterator[Item]) -> Iterator[Item]:
    """Work on the next item meanwhile: Arrow, NumPy and torch all release the interpreter."""
    with ThreadPoolExecutor(1) as pool:
        pending = pool.submit(next, items, None)
        while (item := pending.result()) is not None:
            pending = pool.submit(next, items, None)
            yield item
