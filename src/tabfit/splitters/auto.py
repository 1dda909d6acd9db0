"""`split.by=auto`: by time if a date is the time axis, else at random."""

import numpy as np
import pandas as pd

from tabfit.errors import listing
from tabfit.settings.schema import SplitSettings
from tabfit.splitters import MIN_UNITS, Splitter
from tabfit.splitters.random import RandomSplitter
from tabfit.splitters.time import TimeSplitter, find_datetime
from tabfit.table.table import Table
from tabfit.table.time_axis import time_axes


class AutoSplitter(Splitter):
    @classmethod
    def for_table(cls, table: Table, settings: SplitSettings, usable: np.ndarray) -> Splitter:  # type: ignore[override]
        if settings.column:
            return TimeSplitter(column=find_datetime(table, settings.column, or_number=False))
        features = {column.name for column in table.schema.with_role("feature")}
        names = [s.name for s in table.schema.datetimes if features & {*s.parts.values()}]
        names = [name for name in names if _orders_rows(table.values(name)[usable])]
        if axes := time_axes(table, names):
            if axes := [name for name in axes if not _is_tested_in_the_past(table, name)]:
                return TimeSplitter.by_only(axes)
            return RandomSplitter()
        note = (
            f"{listing(names)} seems to describe each row's subject, so it is only a feature. If "
            "you will predict for later dates, name it in split.column."
        )
        if names and note not in table.notes:
            table.notes.append(note)
        return RandomSplitter()


def _is_tested_in_the_past(table: Table, name: str) -> bool:
    """Whether most rows of `data.test_path` lie among the others, so that they test no forecast."""
    times = table.values(name)
    earlier = times[table.is_test] < np.nanmax(times[~table.is_test], initial=-np.inf)
    return bool(earlier.sum() > len(earlier) / 2)


def _orders_rows(times: np.ndarray) -> bool:
    """A date that many rows lack, such as that of a renovation, is only a feature."""
    known = times[~np.isnan(times)]
    return len(known) >= 0.9 * len(times) and len(pd.unique(known)) >= MIN_UNITS
