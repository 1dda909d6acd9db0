"""A description of a table for people: each column's role and statistics."""

import numpy as np

from tabfit.formatting import Cell
from tabfit.reading.dates import date_text
from tabfit.reading.rows import Rows
from tabfit.reading.schema import Column
from tabfit.records import Record
from tabfit.sampling import subsample
from tabfit.table.table import Table

SAMPLE_ROWS = 200_000
SHOWN_ROWS = 5


class ColumnSummary(Record):
    """One column, as `inspect --json` gives it."""

    name: str
    role: str
    reason: str
    missing: int | None = None
    statistics: dict[str, Cell]


class Summary(Record):
    rows: int
    columns: list[ColumnSummary]
    head: list[dict[str, Cell]]
    notes: list[str]


def summarise(table: Table) -> Summary:
    """The table's summary. Missing cells are counted in all rows; statistics are of a sample."""
    sample = table.take(subsample(np.arange(table.count), SAMPLE_ROWS))
    missing = dict.fromkeys([*sample.values, *sample.levels], 0)
    for rows in table.batches():
        for name in missing:
            missing[name] += int(rows.are_blank(name).sum())
    columns = [
        ColumnSummary(
            name=column.name,
            role=column.label,
            reason=column.reason,
            missing=missing.get(column.name),
            statistics=_statistics(column, sample),
        )
        for column in table.schema.columns
    ]
    first = table.take(np.arange(min(SHOWN_ROWS, table.count)))
    return Summary(
        rows=table.count,
        columns=columns,
        head=as_records(first, table.schema.columns),
        notes=table.notes,
    )


def as_records(rows: Rows, columns: list[Column]) -> list[dict[str, Cell]]:
    cells: dict[str, list[Cell]] = {}
    for column in columns:
        if column.name in rows.levels:
            cells[column.name] = [
                column.shown(key) or None for key in rows.levels[column.name].texts()
            ]
        elif column.name in rows.values:
            cells[column.name] = [_shown(column, value) for value in rows.values[column.name]]
    return [dict(zip(cells, row, strict=True)) for row in zip(*cells.values(), strict=True)]


def _shown(column: Column, value: float) -> Cell:
    if np.isnan(value):
        return None
    return date_text(value) if column.kind == "date" else float(value)


def _statistics(column: Column, rows: Rows) -> dict[str, Cell]:
    if column.name in rows.levels:
        keys = [key for key in rows.levels[column.name].counts() if key]
        return {"levels": len(keys), "commonest": column.shown(keys[0]) if keys else None}
    values = rows.values.get(column.name, np.empty(0))
    if not len(values := values[~np.isnan(values)]):
        return {}
    quantiles = np.quantile(
        values, [0, 0.5, 1], method="lower" if column.kind == "date" else "linear"
    )
    low, median, high = (_shown(column, value) for value in quantiles)
    statistics = {"min": low, "median": median, "max": high}
    if column.kind == "number":
        with np.errstate(over="ignore"):
            statistics |= {"mean": float(values.mean()), "std": float(values.std())}
    return statistics
