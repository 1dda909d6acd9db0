"""`split.by=time`: the newest rows are the test, and validation looks forward too."""

import math
from typing import Self

import numpy as np
import pandas as pd

from tabfit.errors import TabfitError, counted, listing
from tabfit.reading.dates import date_text
from tabfit.reading.text import find_name, require_name
from tabfit.settings.schema import SplitSettings
from tabfit.splitters import Fold, Splitter
from tabfit.table.table import Table


class TimeSplitter(Splitter):
    """Folds are successive stretches of time, twice as many as `split.folds`."""

    unit_name = "distinct date"
    is_forecast = True
    baselines = ("previous", "boosting")

    column: str

    @classmethod
    def for_table(cls, table: Table, settings: SplitSettings, usable: np.ndarray) -> Self:
        if settings.column:
            return cls(column=find_datetime(table, settings.column, or_number=True))
        if not table.schema.datetimes:
            raise TabfitError("split.by=time needs split.column.")
        return cls.by_only(table.schema.datetime_names)

    @classmethod
    def by_only(cls, datetimes: list[str]) -> Self:
        if len(datetimes) > 1:
            raise TabfitError(
                f"There are several dates: {listing(datetimes)}. Set split.column to the one that "
                "orders the rows, or split.by=random."
            )
        return cls(column=datetimes[0])

    def keys(self, table: Table, usable: np.ndarray, notes: list[str]) -> np.ndarray:
        times = table.values(self.column)
        if undated := int((usable & np.isnan(times)).sum()):
            notes.append(f"Left out {counted(undated, 'row')} without a date.")
        return times

    def order(self, keys: np.ndarray, seed: int) -> np.ndarray:
        return pd.factorize(keys, sort=True)[0]

    def divide(self, sizes: np.ndarray, settings: SplitSettings) -> np.ndarray:
        return super().divide(sizes, settings.model_copy(update={"folds": 2 * settings.folds}))

    def overlap_notes(
        self, table: Table, keys: np.ndarray, training: np.ndarray, test: np.ndarray
    ) -> list[str]:
        if not (count := int((keys[test] <= keys[training].max()).sum())):
            return []
        return [
            f"In {counted(count, 'test row')} the date is not after the training rows, so the test "
            "error may be too low for a forecast."
        ]

    def describe(self, table: Table, is_test: np.ndarray) -> str:
        text = f"Split by time ({self.column}): {self.sizes}"
        if not is_test.any():
            return f"{text}."
        first = table.values(self.column)[is_test].min()
        is_date = self.column in table.schema.datetime_names
        return f"{text}, from {date_text(first) if is_date else f'{first:g}'}."

    def cross_validation(self) -> list[Fold]:
        """Forward chaining over the last quarter of the folds."""
        scored = min(self.folds - 1, math.ceil(self.folds / 4))
        return [Fold(tuple(range(fold)), fold) for fold in range(self.folds - scored, self.folds)]

    def describe_validation(self) -> str:
        return (
            "Validation also looks forward: each check trains on earlier rows and scores later "
            "ones. The test period is shaded."
        )


def find_datetime(table: Table, wanted: str, or_number: bool) -> str:
    """The datetime that `split.column` names, or that it names a part of."""
    schema = table.schema
    specs = {
        name: spec.name for spec in schema.datetimes for name in (spec.name, *spec.parts.values())
    }
    if name := find_name(wanted, list(specs)):
        return specs[name]
    name = require_name(wanted, schema.readable_names, "split.column")
    if or_number and schema.column(name).kind == "number":
        return name
    raise TabfitError(
        f"split.column {name!r} is not a date. Set split.by=group to keep its groups whole."
    )
