"""Errors by segment: a level of a category, a fifth of a number's range, or a part of a date."""

import calendar
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from tabfit.evaluation.reference import Predicted
from tabfit.formatting import value_text
from tabfit.metrics import Metric
from tabfit.reading.dates import DAY, HOUR, WEEK, YEAR, as_datetimes
from tabfit.reading.rows import Levels, Rows
from tabfit.reading.schema import Schema
from tabfit.records import FrozenRecord

FEWEST_ROWS, MOST_SEGMENTS = 15, 200
# A number with no more values than this is taken value by value.
FEW_VALUES = 24
MISSING = "(missing)"


class DatePart(NamedTuple):
    of: Callable[[pd.DatetimeIndex], pd.Index]
    labels: list[str]
    cycle: str
    """As the features of a date name it."""
    shift: Callable[[np.ndarray], np.ndarray]
    """The seconds that move a time by so many of it, and leave the smaller parts as they are."""


DATE_PARTS = {
    "hour": DatePart(
        lambda times: times.hour,
        [f"{hour}:00" for hour in range(24)],
        "time of day",
        lambda steps: steps * HOUR,
    ),
    "weekday": DatePart(
        lambda times: times.day_of_week,
        list(calendar.day_abbr),
        "weekday",
        lambda steps: steps * DAY,
    ),
    "month": DatePart(
        lambda times: times.month - 1,
        list(calendar.month_abbr)[1:],
        "season",
        lambda steps: np.round(steps * YEAR / 12 / WEEK) * WEEK,
    ),
}


class Segment(FrozenRecord):
    column: str
    values: str
    rows: int
    weight: float
    error: float
    actual: float
    predicted: float
    """These two are means."""


def segments(
    rows: Rows, found: Predicted, schema: Schema, columns: list[str], metric: Metric
) -> dict[str, list[Segment]]:
    """By column, its segments with enough rows, if there are several."""
    fewest = max(FEWEST_ROWS, len(rows) // MOST_SEGMENTS)
    by_column: dict[str, list[Segment]] = {}
    for name, levels in (pair for column in columns for pair in _divided(rows, schema, column)):
        by_column[name] = []
        for code in np.flatnonzero(np.bincount(levels.codes) >= fewest):
            y, predictions, weight = part = found.take(np.flatnonzero(levels.codes == code))
            segment = Segment(
                column=name,
                values=levels.keys[code] or MISSING,
                rows=len(y),
                weight=weight.sum(dtype=float),
                error=metric(*part),
                actual=np.average(y, weights=weight),
                predicted=np.average(predictions, weights=weight),
            )
            by_column[name].append(segment)
    return {name: listed for name, listed in by_column.items() if len(listed) > 1}


def worst_segments(by_column: dict[str, list[Segment]], count: int = 6) -> list[Segment]:
    """Of each column, the segment with the largest error."""
    worst = (max(listed, key=lambda segment: segment.error) for listed in by_column.values())
    return sorted(worst, key=lambda segment: -segment.error)[:count]


def _divided(rows: Rows, schema: Schema, name: str) -> Iterator[tuple[str, Levels]]:
    if name in rows.levels:
        levels = rows.levels[name]
        merged, keys = pd.factorize(np.array(levels.keys, dtype=object), sort=True)
        yield name, Levels(merged[levels.codes], list(map(schema.column(name).shown, keys)))
    elif name not in rows.values:
        return
    elif name in schema.datetime_names:
        times = pd.DatetimeIndex(as_datetimes(rows.values[name]))
        for label, part in DATE_PARTS.items():
            codes = part.of(times).fillna(len(part.labels)).to_numpy(int)
            yield f"{label} ({name})", Levels(codes, [*part.labels, MISSING])
    else:
        yield name, _ranges(rows.values[name])


def _ranges(values: np.ndarray) -> Levels:
    edges = np.unique(known := values[~np.isnan(values)])
    if len(edges) > min(FEW_VALUES, max(5, len(values) // (2 * FEWEST_ROWS))):
        edges = np.unique(np.quantile(known, [0.2, 0.4, 0.6, 0.8, 1], method="lower"))
    codes = np.searchsorted(edges, values)  # NaN sorts last.
    lows = (values[codes == code].min() for code in range(len(edges)))
    ends = (map(value_text, pair) for pair in zip(lows, edges, strict=True))
    return Levels(codes, [*(" to ".join(dict.fromkeys(pair)) for pair in ends), MISSING])
