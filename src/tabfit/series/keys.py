"""Which columns tell series apart, and each row's series."""

from itertools import combinations

import numpy as np
import pandas as pd

from tabfit.reading.rows import Levels, Rows
from tabfit.reading.schema import Schema
from tabfit.reading.text import as_text, require_name
from tabfit.table.table import Table

JOINER = "\x1f"
# Columns may leave this share of the rows on a date that their series has already.
MAX_REPEATED = 0.25
SAMPLE_ROWS, SAMPLE_DATES = 200_000, 12
MAX_CANDIDATES, MAX_COLUMNS = 10, 4


def series_of(rows: Rows, columns: list[str]) -> Levels:
    """For each row, its values in `columns` as one key."""
    codes, keys = np.zeros(len(rows), dtype=np.int64), [""]
    for at, name in enumerate(columns):
        levels = rows.levels.get(name) or _as_levels(rows.values[name])
        codes, pairs = pd.factorize(codes * len(levels.keys) + levels.codes)
        joined = (divmod(pair, len(levels.keys)) for pair in pairs.tolist())
        keys = [keys[a] + JOINER * bool(at) + levels.keys[b] for a, b in joined]
    merged, distinct = pd.factorize(np.array(keys, dtype=object))  # Keys of a column may repeat.
    return Levels(merged[codes], distinct.tolist())


def columns_of(series: Levels, columns: list[str]) -> dict[str, Levels]:
    """The reverse of `series_of`."""
    parts = [key.split(JOINER) for key in series.keys]
    return {
        name: Levels(series.codes, [part[at] for part in parts]) for at, name in enumerate(columns)
    }


def series_name(key: str, columns: list[str], schema: Schema) -> str:
    """Such as `shop = North, item = 17`."""
    parts = zip(columns, key.split(JOINER), strict=False)
    return ", ".join(f"{name} = {schema.column(name).shown(part)}" for name, part in parts)


def series_columns(table: Table, datetime: str, given: list[str]) -> list[str]:
    """`features.lag_groups`, or else those that are found."""
    readable = table.schema.readable_names
    named = [require_name(name, readable, "features.lag_groups") for name in given]
    return named or _find_series_columns(table, datetime)


def _find_series_columns(table: Table, datetime: str) -> list[str]:
    """The columns that leave one row for each series and date, with the fewest series.

    Empty if the dates alone do that, or if nothing does.
    """
    seconds = table.values(datetime)
    dates, counts = np.unique(seconds[~np.isnan(seconds)], return_counts=True)
    if len(dates) == counts.sum():
        return []
    # Whole dates, so that rows which share one stay together; in runs spread over the table.
    share = max(SAMPLE_ROWS / counts.sum(), SAMPLE_DATES / len(dates))
    chosen = dates[(np.arange(len(dates))[::-1] // 4 * share) % 1 < share]
    rows = table.take(np.flatnonzero(np.isin(seconds, chosen)))
    date = pd.factorize(rows.values[datetime], sort=True)[0]
    # A row that is there twice says nothing about series.
    y = rows.values[table.schema.target]
    candidates = _candidates(table, rows)
    distinct = ~pd.DataFrame(dict(enumerate([date, y, *candidates.values()]))).duplicated()
    date, candidates = date[distinct], {n: codes[distinct] for n, codes in candidates.items()}

    best, lowest = [], np.inf
    for size in range(MAX_COLUMNS + 1):
        for names in combinations(candidates, size):
            series = np.zeros(len(date), dtype=np.int64)
            for name in names:
                series = pd.factorize(series * len(rows) + candidates[name])[0]
            count = series.max() + 1
            if count >= min(lowest, len(date) / 2):
                continue
            cells = pd.unique(series * (len(chosen) + 1) + date)
            repeated = 1 - len(cells) / len(date)
            # A measurement can part rows by chance, but its values do not last from date to date.
            lasts = all(n in rows.levels for n in names) or np.isin(cells + 1, cells).mean() > 0.4
            # Leaving a column out saves less than the rows that it would part then cost.
            cost = count * (1 + 15 * repeated)
            if repeated <= MAX_REPEATED and lasts and cost < lowest:
                best, lowest = list(names), cost
                if not repeated and count <= np.bincount(date).max():
                    return best
    return best


def _candidates(table: Table, rows: Rows) -> dict[str, np.ndarray]:
    """Codes of the categories, and then of the whole numbers, in the table's order."""
    found = {}
    for name in table.schema.possible_ids:
        values = rows.values.get(name)
        if values is None or not np.nan_to_num(values % 1).any():
            series = series_of(rows, [name])
            if 1 < len(series.keys) <= len(rows) / 2:
                found[name] = series.codes
    return dict(list(found.items())[:MAX_CANDIDATES])


def _as_levels(values: np.ndarray) -> Levels:
    codes, distinct = pd.factorize(values, use_na_sentinel=False)
    return Levels(codes, [as_text(value) for value in distinct.tolist()])
