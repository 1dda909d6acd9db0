"""Which rows are kept back for the test, and which fold each of the others is in."""

from typing import Literal

import numpy as np
import pandas as pd

from tabfit.errors import TabfitError, counted, listing
from tabfit.settings.schema import Record, SplitSettings
from tabfit.table.copies import column_hashes, copy_keys
from tabfit.table.dates import date_text
from tabfit.table.table import Table
from tabfit.table.text import find_name, require_name
from tabfit.table.usable import usable_rows

TEST, UNUSED = -1, -2
MIN_UNITS = 5


class Split(Record):
    by: Literal["random", "time", "group", "none"]
    column: str | None
    folds: int
    """Under a time split, folds are successive stretches of time."""
    train_rows: int
    test_rows: int
    description: str
    notes: list[str]


def make_split(table: Table, settings: SplitSettings) -> tuple[Split, np.ndarray, np.ndarray]:
    """The split and, for each row, its fold (or TEST, or UNUSED) and its unit's place in order."""
    usable, notes = usable_rows(table)
    by, column = _method(table, settings, usable)
    if column and by == "time":
        keys = table.columns(column).values[column]
        if undated := int((usable & np.isnan(keys)).sum()):
            notes.append(f"Left out {counted(undated, 'row')} without a date.")
        usable &= ~np.isnan(keys)
    elif column:
        keys = column_hashes(table, [column])
    elif by == "none":
        keys = np.arange(table.count)
    else:
        keys = copy_keys(table, notes)

    # A unit is one timestamp, one group, or a row with its exact copies. It is never divided.
    units, distinct = pd.factorize(keys[usable], sort=by == "time")
    _require_units(len(distinct), by)
    if by != "time":
        units = np.random.default_rng(settings.seed).permutation(len(distinct))[units]
    test_size = 0 if by == "none" else settings.test_size
    folds = settings.folds * (2 if by == "time" else 1)
    fold = np.full(table.count, UNUSED, dtype=np.int8)
    fold[usable] = _divide(np.bincount(units), test_size, folds)[units]

    train_rows, test_rows = int((fold >= 0).sum()), int((fold == TEST).sum())
    description = _description(by, column, train_rows, test_rows)
    if by == "time" and test_rows:
        first = keys[fold == TEST].min()
        is_date = any(moment.name == column for moment in table.schema.moments)
        description = f"{description[:-1]}, from {date_text(first) if is_date else f'{first:g}'}."
    split = Split(
        by=by,
        column=column,
        folds=int(fold.max()) + 1,
        train_rows=train_rows,
        test_rows=test_rows,
        description=description,
        notes=notes,
    )
    unit = np.zeros(table.count, dtype=np.int32)
    unit[usable] = units
    return split, fold, unit


def _description(by: str, column: str | None, train_rows: int, test_rows: int) -> str:
    if by == "none":
        return f"No split: all {train_rows:,} rows train, so there is no test error."
    how = {
        "random": "at random",
        "group": f"by groups of {column!r}",
        "time": f"by time ({column})",
    }
    return f"Split {how[by]}: {train_rows:,} rows train, {test_rows:,} test."


def _method(
    table: Table, settings: SplitSettings, usable: np.ndarray
) -> tuple[Literal["random", "time", "group", "none"], str | None]:
    if settings.by == "random" or settings.by == "none":
        return settings.by, None
    moments = {name: m.name for m in table.schema.moments for name in (m.name, *m.parts.values())}
    if settings.column:
        readable = [column.name for column in table.schema.with_role("feature", "helper")]
        if settings.by != "group" and (name := find_name(settings.column, list(moments))):
            return "time", moments[name]
        name = require_name(settings.column, readable, "split.column")
        if settings.by == "group":
            return "group", name
        if settings.by == "time" and table.schema.column(name).kind == "number":
            return "time", name
        raise TabfitError(
            f"split.column {name!r} is not a date. Set split.by=group to keep its groups whole."
        )
    names = [moment.name for moment in table.schema.moments]
    if settings.by == "auto":
        names = [name for name in names if _orders_rows(table.columns(name).values[name][usable])]
    if settings.by == "group" or (settings.by == "time" and not names):
        raise TabfitError(f"split.by={settings.by} needs split.column.")
    if len(names) > 1:
        raise TabfitError(
            f"There are several dates: {listing(names)}. Set split.column to the one that "
            "orders the rows, or split.by=random."
        )
    return ("time", names[0]) if names else ("random", None)


def _orders_rows(times: np.ndarray) -> bool:
    """A date that many rows lack, such as that of a renovation, is only a feature."""
    known = times[~np.isnan(times)]
    return len(known) >= 0.9 * len(times) and len(pd.unique(known)) >= MIN_UNITS


def _require_units(count: int, by: str) -> None:
    unit = {"time": "distinct date", "group": "group", "random": "distinct row"}.get(by, "row")
    if count < (least := 2 if by == "none" else MIN_UNITS):
        raise TabfitError(
            f"The table has {counted(count, unit)} with a target; training needs at least {least}."
        )


def _divide(sizes: np.ndarray, test_size: float, folds: int) -> np.ndarray:
    """A fold for each unit, in order, with the last units kept for the test."""
    middles = np.cumsum(sizes) - sizes / 2
    training = len(sizes)
    if test_size:
        wanted = np.searchsorted(middles, (1 - test_size) * sizes.sum())
        training = int(np.clip(wanted, 3, len(sizes) - 1))
    fold = np.full(len(sizes), TEST)
    stretches = (middles[:training] / sizes[:training].sum() * folds).astype(int)
    fold[:training] = np.cumsum(np.diff(stretches, prepend=stretches[0]) > 0)
    return fold
