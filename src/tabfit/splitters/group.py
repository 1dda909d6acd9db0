"""`split.by=group`: each group of `split.column` is whole on one side."""

from typing import Self

import numpy as np

from tabfit.settings.schema import SplitSettings
from tabfit.splitters import find_column
from tabfit.splitters.random import RandomSplitter
from tabfit.table.identity import content_hashes
from tabfit.table.table import Table


class GroupSplitter(RandomSplitter):
    unit_name = "group"
    hides_column = True

    column: str

    @classmethod
    def for_table(cls, table: Table, settings: SplitSettings, usable: np.ndarray) -> Self:
        return cls(column=find_column(table, settings))

    def keys(self, table: Table, usable: np.ndarray, notes: list[str]) -> np.ndarray:
        return table.hashes([self.column])

    def unit_hashes(self, table: Table, rows: np.ndarray, units: np.ndarray) -> np.ndarray:
        """Of the group's name alone, so that its new rows join it."""
        hashes = np.empty(units.max() + 1, np.uint64)
        hashes[units] = content_hashes(table.columns(self.column), [self.column])[rows]
        return hashes

    def describe(self, table: Table, is_test: np.ndarray) -> str:
        return f"Split by groups of {self.column!r}: {self.sizes}."
