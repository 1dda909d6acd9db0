"""Finding out whether rows repeat a subject, such as a patient or a machine.

A model learns a subject's level from its other rows, by an id or by columns that are constant
together, like age and height. Its error on a new subject is then another, larger one.
"""

from collections.abc import Iterator
from functools import cached_property
from itertools import combinations
from typing import Self

import numpy as np
import pandas as pd

from tabfit.arrays import find
from tabfit.reading.dates import DAY
from tabfit.reading.rows import Rows
from tabfit.reading.text import name_words
from tabfit.records import FrozenRecord
from tabfit.sampling import MIN_STORED_ROWS, subsample
from tabfit.steps import TrainingSample
from tabfit.table.pilot import Pilot
from tabfit.table.table import row_hashes

FEWEST_SUBJECTS = 12
# A lone column needs more values than the hours of a day or the days of a month.
FEWEST_VALUES = 32
# Pairs of columns are searched among so many columns, on so many rows.
SEARCHED_COLUMNS, SEARCHED_ROWS = 16, 6000
# Rows must agree in a pair of columns this many times as often as they nearly agree.
LEAST_LIFT = 1.4
# Subjects matter from this share of what a linear model leaves unexplained.
LEAST_CORRELATION = 0.1
SUBJECT_WORDS = {
    *("id", "subject", "patient", "person", "participant", "customer", "client", "user"),
    *("student", "employee", "player", "household", "machine", "device", "nr", "no"),
}


class Subjects(FrozenRecord):
    columns: list[str]
    """An id, or the columns that are constant together."""
    id_column: str | None = None
    """The one of them that says nothing about a new subject, unlike an age or a height."""
    known: list[int]
    """Hashes of the subjects with enough training rows to be stored, in ascending order."""

    @classmethod
    def find(cls, sample: TrainingSample, used: list[str]) -> Self | None:
        """`used` are the columns that the model sees."""
        split, rows = sample.prepared.split, sample.rows
        if split.hides_column or not split.holds_rows_out or len(rows) < 4 * FEWEST_SUBJECTS:
            return None
        names = [name for name in used if name != split.column and not _is_calendar(name, sample)]
        # Its levels are too rare to be stored, but still tell which rows belong together.
        unstored = [name for name in sample.columns("category") if name not in used]
        # Exact copies of a row are no visits of a subject.
        distinct = ~pd.Series(row_hashes(rows.only([*used, sample.schema.target]))).duplicated()
        rows = rows.take(np.flatnonzero(distinct))
        residuals = Pilot.fit(rows, sample.schema).residuals(rows)
        residuals = residuals.clip(*np.quantile(residuals, [0.01, 0.99]))
        ids = list(_ids(rows, [*names, *unstored]))
        candidates = [*ids, *_constant_together(rows, names), *_with_levels(rows, names, residuals)]
        scores = [_correlations(rows, columns, residuals, columns in ids) for columns in candidates]
        excess = [within - between for within, between in scores]
        if max(excess, default=0) < LEAST_CORRELATION:
            return None
        # An id comes first, and is preferred to the columns that it makes constant.
        columns = next(c for c, e in zip(candidates, excess, strict=True) if e > 0.7 * max(excess))
        id_column = (
            columns[0] if columns in ids else _unnamed_id(rows, columns, sample.schema.target)
        )
        columns = [id_column] if id_column else columns
        keys, counts = np.unique(_keys(sample.rows, columns), return_counts=True)
        return cls(
            columns=columns, id_column=id_column, known=keys[counts >= MIN_STORED_ROWS].tolist()
        )

    def keys(self, rows: Rows) -> np.ndarray:
        return _keys(rows, self.columns)

    def are_new(self, rows: Rows) -> np.ndarray:
        if not self.known:  # Then the rows need not have its columns.
            return np.ones(len(rows), dtype=bool)
        return find(self._known, self.keys(rows)) < 0

    @cached_property
    def _known(self) -> np.ndarray:
        return np.array(self.known, dtype=np.uint32)


def _keys(rows: Rows, columns: list[str]) -> np.ndarray:
    """In single precision, so that a file of float32 names the same subjects."""
    rows = rows.only(columns)
    with np.errstate(over="ignore"):
        values = {name: column.astype(np.float32) for name, column in rows.values.items()}
    return (row_hashes(Rows(len(rows), values, rows.levels)) >> np.uint64(32)).astype(np.uint32)


def _is_calendar(name: str, sample: TrainingSample) -> bool:
    """Dates that fill their span are when things happened; a birth date is sparse."""
    if name not in sample.datetimes:
        return False
    days = pd.Series(sample.rows.values[name] // DAY).dropna()
    return days.nunique() > (days.max() - days.min()) / 2


def _codes(rows: Rows, name: str) -> np.ndarray:
    """Numbers are coded in their order."""
    if name in rows.levels:
        return pd.factorize(row_hashes(rows.only([name])))[0]
    return np.unique(rows.values[name], return_inverse=True)[1]


def _pairs(codes: np.ndarray) -> float:
    """How many pairs of rows have equal codes."""
    counts = np.unique(codes, return_counts=True)[1]
    return float(counts @ (counts - 1)) / 2


def _repeats(codes: np.ndarray) -> bool:
    """Whether there are enough subjects, most rows repeat one, and none has many of the rows."""
    counts = np.unique(codes, return_counts=True)[1]
    is_even = counts.max() <= len(codes) / 5
    return is_even and FEWEST_SUBJECTS <= len(counts) <= 0.6 * len(codes)


def _ids(rows: Rows, names: list[str]) -> Iterator[list[str]]:
    """Columns that are named like a subject, and categories with few rows for their many levels."""
    for name in names:
        is_named = not SUBJECT_WORDS.isdisjoint(name_words(name)[-1:])
        if is_named or name in rows.levels:
            codes = _codes(rows, name)
            if (is_named or codes.max() >= 0.7 * len(rows) ** 0.5) and _repeats(codes):
                yield [name]


def _constant_together(rows: Rows, names: list[str]) -> Iterator[list[str]]:
    """The pair of columns whose values cluster most, with all that are constant beside it."""
    searched = rows.take(subsample(np.arange(len(rows)), SEARCHED_ROWS))
    codes = {name: _codes(searched, name) for name in names[:500]}
    sizes = {name: int(column.max()) + 1 for name, column in codes.items()}
    repeating = [name for name in codes if 5 <= sizes[name] <= 0.9 * len(searched)]
    paired = sorted(repeating, key=lambda name: -sizes[name])[:SEARCHED_COLUMNS]
    lifts = {
        (first, second): _lift(codes[first], codes[second])
        for first, second in combinations(paired, 2)
    }
    for pair in sorted(lifts, key=lambda pair: -lifts[pair])[:3]:
        if lifts[pair] < LEAST_LIFT:
            return
        columns, key = list(pair), codes[pair[0]] * sizes[pair[1]] + codes[pair[1]]
        purity = 1 - 1 / lifts[pair]  # The share of the agreeing rows that are one subject's.
        for name in sorted(codes.keys() - set(pair), key=lambda name: (-sizes[name], name)):
            joined = pd.factorize(key)[0] * sizes[name] + codes[name]
            by_chance, kept = _pairs(codes[name]) / _pairs(key * 0), _pairs(joined) / _pairs(key)
            if kept - by_chance > 0.85 * purity * (1 - by_chance):
                columns, key, purity = [*columns, name], joined, min(1, purity / kept)
        if _repeats(_keys(rows, columns)):
            yield columns
            return


def _with_levels(rows: Rows, names: list[str], residuals: np.ndarray) -> Iterator[list[str]]:
    """A column of numbers whose every value has a level apart, unrelated to its neighbours'."""
    kept = subsample(np.arange(len(rows)), SEARCHED_ROWS)
    rows, residuals = rows.take(kept), residuals[kept]
    best, columns = 2 * LEAST_CORRELATION, []
    for name in [name for name in names if name in rows.values][:100]:
        if len(pd.unique(rows.values[name])) >= FEWEST_VALUES and _repeats(_codes(rows, name)):
            within, between = _correlations(rows, [name], residuals)
            if within - between > best and between < within / 3:
                best, columns = within - between, [name]
    # A column of few values, such as sex, may tell apart those who share an age.
    for name in (
        [name for name in names[:SEARCHED_COLUMNS] if name not in columns] if columns else ()
    ):
        if _repeats(_keys(rows, [*columns, name])):
            within, between = _correlations(rows, [*columns, name], residuals)
            if within - between > best + LEAST_CORRELATION / 2:
                best, columns = within - between, [*columns, name]
    if columns:
        yield columns


def _unnamed_id(rows: Rows, columns: list[str], target: str) -> str | None:
    """A column with another value for each subject, whose order says nothing about the target."""
    subjects = len(np.unique(_keys(rows, columns)))
    for name in columns:
        codes = _codes(rows, name)
        if codes.max() + 1 == subjects:
            means = np.bincount(codes, rows.values[target]) / np.bincount(codes)
            trend, likeness = np.corrcoef([means[1:], np.arange(subjects - 1), means[:-1]])[0, 1:]
            if name in rows.levels or max(abs(trend), likeness) < 2.5 / subjects**0.5:
                return name
    return None


def _lift(first: np.ndarray, second: np.ndarray) -> float:
    """How much more often rows agree in both columns than they are neighbours in one.

    Columns that merely correlate agree and nearly agree about equally often.
    """
    if abs(np.corrcoef(first, second)[0, 1]) > 0.95:  # One quantity in two units.
        return 0
    stride = int(second.max()) + 2
    cells, counts = np.unique(first * stride + second, return_counts=True)

    def neighbours(step: int) -> float:
        at = np.searchsorted(cells, cells + step).clip(max=len(cells) - 1)
        return float(counts @ (counts[at] * (cells[at] == cells + step)))

    # The constant keeps a handful of chance pairs from counting.
    return float(counts @ (counts - 1)) / (max(neighbours(1), neighbours(stride)) + 50)


def _correlations(
    rows: Rows, columns: list[str], values: np.ndarray, is_id: bool = False
) -> tuple[float, float]:
    """How much two rows of one subject correlate, and how much those of two like subjects do.

    Without the latter, a curved effect of the columns themselves would pass for subjects' levels.
    """
    codes = pd.factorize(_keys(rows, columns))[0]
    repeated = np.flatnonzero(np.bincount(codes)[codes] > 1)
    _, first, codes = np.unique(codes[repeated], return_index=True, return_inverse=True)
    values = values[repeated] - values[repeated].mean()
    if not values.any():
        return 0, 0
    counts, sums = np.bincount(codes), np.bincount(codes, values)
    within = (sums**2 - np.bincount(codes, values**2)) / (counts - 1)
    means, between = sums / counts, [0.0]
    for name in () if is_id else rows.values.keys() & columns:
        order = np.argsort(rows.values[name][repeated[first]], kind="stable")
        between.append(np.average(means[order] * np.roll(means[order], 1), weights=counts[order]))
    return float(within.sum() / len(values) / values.var()), float(max(between) / values.var())
